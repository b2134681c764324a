#pragma once

// Who waits for whom, for back-pressure, deadlock proofs and the status.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

using Readers = std::vector<Reader*, RecyclingAllocator<Reader*>>;

/// The last step before the put's that slower ranks have yet to complete. Readers could free that
/// one afterwards, so a put that is out of space waits for those ranks too.
std::optional<Step> last_incomplete_before(const OpenPut& put);

/// The running readers whose queue has no room for this put's step.
Readers full_queues(const OpenPut& put);
/// A quick test before building a `wait_graph`: false if the reader's task waits for nothing.
bool is_waiting(const FlowState& flow, const Reader& reader);

/// The tasks that could end a wait.
TaskSet providers(const FlowState& flow, const OpenPut& put);
TaskSet providers(const FlowState& flow, const OpenRead& read);
inline TaskSet providers(const FlowState&, const OpenFileCall& call) {
  return call.wait->providers;
}

WaitGraph wait_graph(const FlowState& flow);

/// Iterates over the wait queue of the earliest step of each task and variable; later steps wait
/// behind it. Throttled puts come before those that are out of space, and `from` skips to either.
class QueueHeads {
 public:
  using Puts = WaitQueues<OpenPut::Wait>;

  explicit QueueHeads(const FlowState& flow, OpenPut::State from = OpenPut::State::throttled)
      : puts_(&flow.waiting_puts), waiters_(puts_->lower_bound({from})) {}

  QueueHeads begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  bool operator==(std::default_sentinel_t) const { return waiters_ == puts_->end(); }
  const auto& operator*() const { return *waiters_; }
  void operator++() {
    const OpenPut::Wait& wait = waiters_->first;
    waiters_ = puts_->lower_bound({wait.state, wait.variable, wait.writer + 1});
  }

 private:
  const Puts* puts_;
  Puts::Map::const_iterator waiters_;
};

/// Call when a put was let past a reader's full queue because that reader waits for its writer.
void warn_of_overflow(FlowState& flow, Variable& variable, Reader& reader);

/// Whether every rank of the task is in a wait that it cannot leave by itself. `or_left` also
/// accepts ranks for which `Task::has_left`, which is a guess and so no ground for a deadlock
/// report.
bool is_blocked(const FlowState& flow, const std::string& task, bool or_left = false);

/// "waits for step 3 of 'u' from 'sim'".
std::string describe_read(const Variable& variable, std::optional<Step> step,
                          const TaskSet& providers);
std::string describe_put(const Variable& variable, Step step, OpenPut::State state,
                         const TaskSet& providers);
std::string describe(const FlowState& flow, const OpenPut& put);
std::string describe(const FlowState& flow, const OpenRead& read);
inline std::string describe(const FlowState&, const OpenFileCall& call) { return call.wait->text; }

inline std::uint64_t wait_id(RequestKey key) {
  return key.session * 0x9e3779b97f4a7c15 + key.request;
}
void sort_waits(std::vector<wire::WaitStatus>& waits);

/// Fills in `waits` and `deadlock`, for the tasks of one run, or else for all.
void report_waits(const FlowState& flow, const std::string& run, wire::Status& status);

/// Calls `visit` with the key and the record of every request that waits.
template <class Visit>
void for_each_wait(const FlowState& flow, const Visit& visit) {
  for (const auto& [key, put] : flow.puts) {
    if (put.state != OpenPut::State::admitted) visit(key, put);
  }
  for (const auto& [key, read] : flow.reads) {
    if (read.waiting) visit(key, read);
  }
  for (const auto& [key, call] : flow.file_calls) {
    if (call.wait) visit(key, call);
  }
}

}  // namespace hetstage::server
