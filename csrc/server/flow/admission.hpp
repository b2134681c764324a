#pragma once

#include "server/flow/ledger.hpp"

namespace hetstage::server {

/// Decides when a put may take memory, and keeps the books of its block.
class Admission {
 public:
  explicit Admission(Ledger& ledger) : ledger_(ledger) {}

  void handle(const Admit& request);
  void handle(const Starved& notice);
  void handle(const Fed& notice);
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
  void enlist(Variable& variable, Task& task, const Who& who);
  /// Returns false if the rank has put this step before its restart. Throws Error if it may not.
  bool check_order(const Variable& variable, const Who& who, Step step) const;
  void close(const OpenPut& put);
  /// If it does not, `holds_` gains the reasons.
  bool try_admit(Ticket ticket, OpenPut& put, std::optional<WaitGraph>& graph);
  /// Tells the trace how `holds_` has changed.
  void report_holds();
  /// As `writers_moved`, if a put has begun or ended, and no more.
  void stir(Variable& variable);
  void writers_moved(Variable& variable);

  void time_out(Ticket ticket, const OpenPut& put);

  Ledger& ledger_;
  BlockId last_block_ = 0;
  ByTicket<Starved> unjudged_;
  std::vector<Ticket> expired_;  ///< Held puts, which get one more chance.
  std::set<Hold> holds_;
  std::set<Hold> reported_;
};

}  // namespace hetstage::server
