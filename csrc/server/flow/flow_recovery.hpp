#pragma once

#include "server/core/config.hpp"
#include "server/flow/streams/put_control.hpp"
#include "server/flow/tasks/task_control.hpp"

namespace hetstage::server {

/// Starts a persistent service's flow control from its journal: tells the stores which steps there
/// are, counts the blocks that they have, and waits a while for the clients of the last service.
class FlowRecovery {
 public:
  FlowRecovery(const Config& config, FlowState& flow, TaskControl& tasks, PutControl& puts,
               TransactionControl& transactions)
      : config_(config), flow_(flow), tasks_(tasks), puts_(puts), transactions_(transactions) {}

  void begin();
  bool is_under_way() const { return stores_left_ > 0; }

  /// Throws Error if blocks are missing, unless the rest is to be salvaged.
  void handle(BlocksRecovered& report);
  void handle(const Alarm& alarm);

 private:
  void conclude();

  const Config& config_;
  FlowState& flow_;
  TaskControl& tasks_;
  PutControl& puts_;
  TransactionControl& transactions_;
  std::size_t stores_left_ = 0;
  std::unordered_map<StepId, BlockTotals> totals_;
  double seconds_left_ = 0;
  /// Steps that clients had pinned, which stay until those have had time to reconnect.
  std::vector<std::tuple<std::uint64_t, Step, StepId>> pinned_;
};

/// The ids of all steps that have blocks or open puts, sorted.
std::vector<StepId> step_ids(const FlowState& flow);

}  // namespace hetstage::server
