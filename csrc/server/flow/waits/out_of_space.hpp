#pragma once

// Whether a put that is out of space should wait, or fail because no space will come.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Whether each put that is out of space waits for slower ranks to complete an earlier step, and
/// all those ranks are themselves out of space or have left.
bool all_await_each_other(const FlowState& flow);

/// Drops steps that only lossy or undeclared readers hold, and reduces released steps to digests.
/// Returns whether that frees any memory, now or soon.
bool drop_for_room(FlowState& flow);

/// Predicts whether space will come. It caches its results, so it is valid for one state only.
class SpaceForecast {
 public:
  explicit SpaceForecast(const FlowState& flow) : flow_(flow) {}

  /// Whether some step or view is held only by ranks that can proceed without this put.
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
