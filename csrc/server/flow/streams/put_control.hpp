#pragma once

#include "server/flow/streams/transaction_control.hpp"
#include "server/flow/waits/stall_reports.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

/// Flow control for puts: applies back-pressure, and records each block in its step.
class PutControl {
 public:
  PutControl(FlowState& flow, TransactionControl& transactions)
      : flow_(flow), transactions_(transactions) {}

  void handle(const AdmitPut& request);
  void handle(const OutOfSpace& notice);
  void handle(const SpaceGranted& notice);
  void handle(StepDigested& result);
  void handle(const PutIndexed& block);
  void handle(const From<wire::Finish>& request);
  void handle(const From<wire::ExpireRequest>& request);
  void handle(const From<wire::AwaitPut>& request);
  void handle(const RequestCancelled& notice);
  void handle(const BlocksDiscarded& answer);

  BlockId last_block() const { return last_block_; }
  void skip_to(BlockId block) { last_block_ = std::max(last_block_, block); }

  /// Admits the throttled puts that may now proceed.
  void wake_writers();
  /// Whether some put fits neither in memory nor on disk.
  bool lacks_room() const {
    return !std::ranges::all_of(undecided_ | std::views::values, &OutOfSpace::fits);
  }
  /// Sends a SpaceDecision for each put that is out of space and should not simply wait.
  void decide_out_of_space();

 private:
  /// What has been found out about the readers, while puts are admitted and nothing else happens.
  struct KnownWaits {
    std::optional<WaitGraph> graph;
    /// The tasks that wait for nothing.
    std::vector<std::uint32_t, RecyclingAllocator<std::uint32_t>> running;
  };

  /// Sets `variable.lags` if the rank puts it far behind its other variables.
  void note_pace(Variable& variable, Task& task, const AdmitPut& request);
  /// Admits the put, or returns the readers whose full queues prevent that.
  Readers try_admit(RequestKey key, OpenPut& put, KnownWaits& waits);
  /// `first` if it is the first put of its step.
  void send_admitted(RequestKey key, const OpenPut& put, bool first);
  /// Acknowledges a put that is indexed, or that needs no block.
  void accept(RequestKey key, const OpenPut& put, const std::string& attrs = {});
  /// Records that the put was not made, so that a restarted writer's retry is no repeat.
  void note_failed_put(const OpenPut& put, CancelCause cause);
  void close(const OpenPut& put);
  void admit_throttled(KnownWaits& waits);

  void time_out(RequestKey key, const OpenPut& put);

  FlowState& flow_;
  TransactionControl& transactions_;
  BlockId last_block_ = 0;
  ByRequest<OutOfSpace> undecided_;
  std::vector<RequestKey>
      untried_;  ///< Throttled puts that are new, or timed out and get a last try.
  std::vector<std::pair<Step, OpenPut::Wait>> heads_;  ///< Scratch space of `admit_throttled`.
  StallReports stalls_{flow_.mail};
};

}  // namespace hetstage::server
