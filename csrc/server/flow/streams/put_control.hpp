#pragma once

#include "server/flow/waits/stall_reports.hpp"
#include "server/flow/streams/transaction_control.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

/// Decides when a put may take memory, and keeps the books of its block.
class Admission {
 public:
  Admission(Ledger& ledger, Transactions& transactions)
      : ledger_(ledger), transactions_(transactions) {}

  void handle(const Admit& request);
  void handle(const Starved& notice);
  void handle(const Fed& notice);
  void handle(StepDigested& result);
  void handle(const Indexed& block);
  void handle(const From<wire::Finish>& request);
  void handle(const From<wire::Expire>& request);
  void handle(const From<wire::Await>& request);
  void handle(const Withdraw& notice);
  void handle(const Uncovered& answer);

  BlockId last_block() const { return last_block_; }
  void skip_to(BlockId block) { last_block_ = std::max(last_block_, block); }

  /// Admits the held puts that may now go on.
  void revisit();
  /// Whether a put finds no room, even on disk.
  bool lacks_room() const {
    return !std::ranges::all_of(unjudged_ | std::views::values, &Starved::fits);
  }
  /// Tells the stores what to do with starved puts, if they are not just to wait.
  void judge();

 private:
  /// Notes whether the rank keeps the variable in step with its others.
  void note_pace(Variable& variable, Task& task, const Admit& request);
  /// The readers whose full queues hold the put back. If there are none, it is admitted.
  Readers try_admit(Ticket ticket, OpenPut& put, std::optional<WaitGraph>& graph);
  /// `first` if it is the first put of its step.
  void send_admitted(Ticket ticket, const OpenPut& put, bool first);
  /// The put has been made, or has been found to do nothing.
  void accept(Ticket ticket, const OpenPut& put, const std::string& attrs = {});
  /// Keeps a restart from taking the put for one that has been made.
  void note_unmade(const OpenPut& put, Cause cause);
  void close(const OpenPut& put);
  void admit_held(std::optional<WaitGraph>& graph);

  void time_out(Ticket ticket, const OpenPut& put);

  Ledger& ledger_;
  Transactions& transactions_;
  BlockId last_block_ = 0;
  ByTicket<Starved> unjudged_;
  std::vector<Ticket> untried_;  ///< Held puts that are new, or have expired and get a last chance.
  std::vector<std::pair<Step, OpenPut::Wait>> heads_;  ///< Of `admit_held`; kept for its memory.
  HoldReports holds_{ledger_.mail};
};

}  // namespace hetstage::server
