#pragma once

// Who waits for whom, as far as the ledger shows it.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

using Readers = std::vector<Reader*, Recycling<Reader*>>;

/// The running readers whose queue has no room for this put's step.
Readers full_queues(const OpenPut& put);
/// False if the reader's task waits for no other. That is much quicker than a `wait_graph`.
bool is_waiting(const Ledger& ledger, const Reader& reader);

/// The tasks that could end a wait.
TaskSet providers(const Ledger& ledger, const OpenPut& put);
TaskSet providers(const Ledger& ledger, const OpenRead& read);
inline TaskSet providers(const Ledger&, const OpenOrder& order) { return order.wait->providers; }

WaitGraph wait_graph(const Ledger& ledger);

/// For each task and variable, the crowd of its earliest step that waits: later steps have their
/// turn only after that. Held puts come before starved ones, and `from` skips to either.
class QueueHeads {
 public:
  using Puts = Crowds<OpenPut::Wait>;

  explicit QueueHeads(const Ledger& ledger, OpenPut::State from = OpenPut::State::held)
      : puts_(&ledger.waiting_puts), crowd_(puts_->lower_bound({from})) {}

  QueueHeads begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  bool operator==(std::default_sentinel_t) const { return crowd_ == puts_->end(); }
  const auto& operator*() const { return *crowd_; }
  void operator++() {
    const OpenPut::Wait& wait = crowd_->first;
    crowd_ = puts_->lower_bound({wait.state, wait.variable, wait.writer + 1});
  }

 private:
  const Puts* puts_;
  Puts::Map::const_iterator crowd_;
};

/// A step has been let through the task's full queue, as the task waits for the step's writer.
void warn_of_overflow(Ledger& ledger, Variable& variable, Reader& reader);

/// Whether every rank of the task is in a wait that it cannot leave by itself.
bool is_blocked(const Ledger& ledger, const std::string& task);

/// Whether a rank of a task in a loop has come and gone. Flow control does not hear of its exit
/// until the whole iteration is over.
bool has_left(const Task& task, int rank);

/// Whether every rank of the task is in such a wait, or has left.
bool is_blocked_or_gone(const Ledger& ledger, const std::string& task);

/// "waits for step 3 of 'u' from 'sim'".
std::string describe(const Ledger& ledger, const OpenPut& put);
std::string describe(const Ledger& ledger, const OpenRead& read);
inline std::string describe(const Ledger&, const OpenOrder& order) { return order.wait->text; }

/// Fills in `waits` and `deadlock`, for the tasks of one run, or else for all.
void report_waits(const Ledger& ledger, const std::string& run, wire::Status& status);

/// Calls `visit` with the ticket and the record of every request that waits.
template <class Visit>
void for_each_wait(const Ledger& ledger, const Visit& visit) {
  for (const auto& [ticket, put] : ledger.puts) {
    if (put.state != OpenPut::State::admitted) visit(ticket, put);
  }
  for (const auto& [ticket, read] : ledger.reads) {
    if (read.waiting) visit(ticket, read);
  }
  for (const auto& [ticket, order] : ledger.file_orders) {
    if (order.wait) visit(ticket, order);
  }
}

}  // namespace hetstage::server
