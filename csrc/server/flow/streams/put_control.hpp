#pragma once

#include "server/flow/streams/transaction_control.hpp"
#include "server/flow/waits/stall_reports.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

/// Decides when a put may take memory, and keeps the books of its block.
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

  /// Admits the held puts that may now go on.
  void wake_writers();
  /// Whether a put finds no room, even on disk.
  bool lacks_room() const {
    return !std::ranges::all_of(undecided_ | std::views::values, &OutOfSpace::fits);
  }
  /// Tells the stores what to do with starved puts, if they are not just to wait.
  void decide_out_of_space();

 private:
  /// Notes whether the rank keeps the variable in step with its others.
  void note_pace(Variable& variable, Task& task, const AdmitPut& request);
  /// The readers whose full queues hold the put back. If there are none, it is admitted.
  Readers try_admit(RequestKey key, OpenPut& put, std::optional<WaitGraph>& graph);
  /// `first` if it is the first put of its step.
  void send_admitted(RequestKey key, const OpenPut& put, bool first);
  /// The put has been made, or has been found to do nothing.
  void accept(RequestKey key, const OpenPut& put, const std::string& attrs = {});
  /// Keeps a restart from taking the put for one that has been made.
  void note_failed_put(const OpenPut& put, CancelCause cause);
  void close(const OpenPut& put);
  void admit_throttled(std::optional<WaitGraph>& graph);

  void time_out(RequestKey key, const OpenPut& put);

  FlowState& flow_;
  TransactionControl& transactions_;
  BlockId last_block_ = 0;
  ByRequest<OutOfSpace> undecided_;
  std::vector<RequestKey>
      untried_;  ///< Held puts that are new, or have expired and get a last chance.
  std::vector<std::pair<Step, OpenPut::Wait>>
      heads_;  ///< Of `admit_throttled`; kept for its memory.
  StallReports stalls_{flow_.mail};
};

}  // namespace hetstage::server
