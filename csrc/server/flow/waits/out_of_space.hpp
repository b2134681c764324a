#pragma once

// Whether a put that finds no room should wait for some.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Whether slower ranks have yet to complete an earlier step, which readers could then free.
bool awaits_earlier_blocks(const OpenPut& put);
/// Whether all starved puts do, and those slower ranks are starved too, or have left.
bool all_await_each_other(const FlowState& flow);

/// Takes steps from the readers that hold no writer back, and has released steps digested. Returns
/// whether that has freed any, or soon will.
bool drop_for_room(FlowState& flow);

/// Tells starved puts whether room will come. It remembers, and so is for one state of the ledger.
class SpaceForecast {
 public:
  explicit SpaceForecast(const FlowState& flow) : flow_(flow) {}

  /// Whether some step or view is held only by ranks that can go on without this put.
  bool may_get_space(const OpenPut& put, const std::vector<ClientId>& viewers);

 private:
  using Ranks = std::set<std::pair<std::string, int>>;

  Ranks stuck_on(const std::string& writer) const;
  bool can_go_on(const std::string& task, int rank, const std::string& writer);
  bool will_free(const OpenPut& put);

  const FlowState& flow_;
  std::map<std::string, Ranks> stuck_;  ///< By the task that they wait for.
  std::map<std::pair<std::string, StepId>, bool> will_free_;
};

}  // namespace hetstage::server
