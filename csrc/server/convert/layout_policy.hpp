#pragma once

#include "server/convert/converter.hpp"
#include "server/convert/access_patterns.hpp"

namespace hetstage::server {

/// The four policies, for this server's blocks: what is converted when one arrives, and what a
/// reader, here or on another server, is served from.
class Reorganizer {
 public:
  Reorganizer(const Context& context, Shelf& shelf) : converter_(context, shelf) {}

  void arrive(const BlockPtr& block, const std::string& variable, const Admitted& admitted);

  /// Gives a part that has a block the replica to serve it from, if there is to be one. The reader
  /// waits while that is pending.
  void assign(const Demand& demand, Part& part, const Arrangement& wanted);

  void handle(const FreeStep& order) { begun_.erase(order.step_id); }

 private:
  Converter converter_;
  Patterns patterns_;
  std::set<StepId> begun_;
};

/// The reader will do the work itself, so work ahead that only its task wanted is stopped.
void abandon(Derived& derived, const std::string& task);

}  // namespace hetstage::server
