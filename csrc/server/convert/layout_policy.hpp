#pragma once

#include "server/convert/access_patterns.hpp"
#include "server/convert/converter.hpp"

namespace hetstage::server {

/// The four policies, for this server's blocks: what is converted when one arrives, and what a
/// reader, here or on another server, is served from.
class LayoutPolicy {
 public:
  LayoutPolicy(const StoreContext& context, BlockStore& store) : converter_(context, store) {}

  void on_arrival(const BlockPtr& block, const std::string& variable, const PutAdmitted& admitted);

  /// Gives a part that has a block the replica to serve it from, if there is to be one. The reader
  /// waits while that is pending.
  void assign(const Access& access, BlockPart& part, const Arrangement& wanted);

  void handle(const FreeStep& message) { begun_.erase(message.step_id); }

 private:
  Converter converter_;
  AccessPatterns patterns_;
  std::set<StepId> begun_;
};

/// The reader will do the work itself, so work ahead that only its task wanted is stopped.
void abandon(DerivedData& derived, const std::string& task);

}  // namespace hetstage::server
