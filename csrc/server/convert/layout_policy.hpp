#pragma once

#include "server/convert/access_patterns.hpp"
#include "server/convert/converter.hpp"

namespace hetstage::server {

/// Applies the four layout policies to this server's blocks: what is converted on arrival, and
/// which copy serves a reader.
class LayoutPolicy {
 public:
  LayoutPolicy(const StoreContext& context, BlockStore& store) : converter_(context, store) {}

  void on_arrival(const BlockPtr& block, const std::string& variable, const PutAdmitted& admitted);

  /// Sets the replica that is to serve the part, if any. The reader waits while that is pending.
  void assign(const Access& access, BlockPart& part, const Arrangement& wanted);

  void handle(const FreeStep& message) { begun_.erase(message.step_id); }

 private:
  Converter converter_;
  AccessPatterns patterns_;
  std::set<StepId> begun_;
};

/// The task will convert for itself, so cancels a prefetch that only it wanted.
void abandon(DerivedData& derived, const std::string& task);

}  // namespace hetstage::server
