#pragma once

#include <list>
#include <ranges>

#include "server/core/config.hpp"
#include "server/flow/files/file_stream.hpp"
#include "server/flow/steps/catalog.hpp"
#include "server/flow/streams/arrival_loops.hpp"
#include "server/flow/streams/transaction.hpp"
#include "server/flow/waits/wait_graph.hpp"
#include "server/flow/waits/wait_queues.hpp"

namespace hetstage::server {

/// A put, from when it asks to be admitted until its block is indexed.
struct OpenPut {
  enum class State { throttled, out_of_space, admitted };
  /// The key of a wait queue of puts.
  struct Wait {
    State state = State::throttled;
    std::uint64_t variable = 0;
    std::uint32_t writer = 0;
    Step step = 0;
    auto operator<=>(const Wait&) const = default;
  };

  ClientId client;
  wire::WaitMode wait_mode;
  Variable* variable = nullptr;
  Step step = 0;
  StepId step_id = 0;
  BlockId block = 0;
  NodeId store = 0;
  bool reserve = false;
  std::uint32_t writer = 0;
  Box box;
  wire::TransactionId transaction = 0;
  std::int64_t earlier_puts = 0;  ///< How many puts of this step its rank made before it.
  bool is_counted = false;        ///< Whether it counts among the `earlier_puts` of later ones.
  std::unique_ptr<ExpectedContents> expected;  ///< Set for a late put.
  State state = State::throttled;
  bool expired = false;
  WaitQueues<Wait>::Membership membership;  ///< In no queue once it is admitted.

  /// Null if the step has been freed meanwhile.
  StepState* step_state() const { return variable->find(step, step_id); }
};

struct FileWait {
  TaskSet providers;
  std::string text;
};

/// An open, create or close of a staged file that has not been answered.
struct OpenFileCall {
  ClientId client;  ///< The rank that the process belongs to; under `exec`, the process itself.
  std::string process;
  wire::FileCall request;
  FileStream* stream = nullptr;
  std::string name;
  std::optional<FileWait> wait;
  /// HDF5's global lock keeps the process' other threads out meanwhile.
  static constexpr wire::WaitMode wait_mode{.alone = true};
};

/// A get, `steps`, `arrivals` or `info` that has not been answered.
struct OpenRead {
  /// Why a `steps` waits. Until `must_recheck_reads`, only puts to that one stream can unblock it.
  struct Delay {
    Step from = 0;             ///< The step that the streams before `obstacle` have ready.
    std::size_t obstacle = 0;  ///< The index in `streams` of the one that it waits for.
    auto operator<=>(const Delay&) const = default;
  };
  /// The key of a wait queue of reads.
  struct Wait {
    /// For `watched`. Each `arrivals` has its own queue, with its loop's serial as `variable`.
    static constexpr std::uint64_t by_its_loop = ~std::uint64_t{0};

    std::uint64_t watched = 0;  ///< The variable whose puts can unblock them; 0 for several.
    std::uint64_t variable = 0;
    std::uint32_t task = 0;
    bool is_for_one_step = false;
    Step step = 0;
    bool waiting = false;
    bool queried = false;
    std::optional<Delay> delay;
    auto operator<=>(const Wait&) const = default;
  };

  /// Ranks that send the same `steps` request share one.
  struct Request {
    std::variant<wire::Get, wire::NextStep, wire::NextArrivals, wire::Describe> body;
    std::vector<Variable*> streams;  ///< For `steps`: the variables that it follows.
  };

  ClientId client;
  std::uint32_t task = 0;  ///< The task's number.
  wire::WaitMode wait_mode;
  bool waiting = false;          ///< False while the index may be about to answer it.
  Variable* variable = nullptr;  ///< With `step`, what it waits for.
  Step step = 0;
  std::shared_ptr<Request> request;
  WaitQueues<Wait>::Membership membership;
  std::optional<Delay> delay;
  /// The step that the index has been asked about, which this read pins.
  std::optional<StepId> queried;
  std::unique_ptr<Dims> queried_reach;  ///< The extent that was used for a step with no shape.
  /// A get of an incomplete step first asks only whether blocks cover its region, and fetches them
  /// once no open put can change it. This is that first query's number, or 0.
  std::uint64_t coverage_query = 0;
  int rewinds = 0;  ///< The step's `rewinds` at the time of that query.
  bool is_covered = false;
  bool is_fetching = false;
  bool expired = false;
  /// For a dataset of a staged file: the version that it reads and, before that, what it waits for.
  std::pair<FileStream*, FileId> file;
  std::optional<FileWait> file_wait;
  std::unique_ptr<Snapshot> snapshot;  ///< If its step is a flush's.

  /// For `arrivals`. The other members then describe one of its streams, as if for `steps`.
  ArrivalLoops::Pointer arrivals;

  const std::vector<Variable*>& streams() const { return request->streams; }
  bool is_steps() const { return !streams().empty(); }
  /// Calls `visit` with each variable that could end its wait.
  template <class Visit>
  void for_each_awaited(const Visit& visit) const {
    if (!arrivals) return visit(*variable);
    arrivals->for_each_pending([&](const ArrivalLoop::Stream& stream) { visit(*stream.awaited); });
  }
};

/// Everything that flow control knows.
class FlowState {
 public:
  FlowState(const Config& config, Mailbox& mail, Journal* journal, AttrStore& attrs)
      : mail(mail),
        changes{journal},
        storage{attrs},
        catalog(config.policy, mail, changes, storage),
        memory_bytes(config.memory_bytes),
        most_metadata_bytes(config.memory_bytes + 2 * config.metadata_allowance_bytes) {}

  Mailbox& mail;
  JournalChanges changes;
  StepStorage storage;
  TaskTable task_table;
  Catalog catalog;
  WaitQueues<OpenPut::Wait> waiting_puts;
  WaitQueues<OpenRead::Wait> open_reads;
  ByRequestUnordered<OpenPut> puts;
  ByRequestUnordered<OpenRead> reads;
  ArrivalLoops arrivals;
  std::list<FileStream> file_streams;
  ByRequest<OpenFileCall> file_calls;
  std::map<Transaction::Key, Transaction> transactions;
  /// Sessions of jobs that have ended. Their last requests may still arrive, and are refused.
  std::set<SessionId> stale_sessions;
  const std::int64_t memory_bytes;  ///< This server's `memory`.
  /// A hard limit. The local store stops puts well before it, but does not see those to other
  /// stores.
  const std::int64_t most_metadata_bytes;

  /// The steps that sessions have pinned with PinStep.
  std::multimap<std::pair<SessionId, StepId>, std::pair<Variable*, Step>> client_pins;

  /// Set by any event that may unblock or fail reads of any variable. All are then retried.
  bool must_recheck_reads = false;
  /// Variables in which puts have begun or ended. Only reads of their `touched` steps are retried.
  std::vector<Variable*> progressed;

  /// Of variables, steps and transactions, and of the journal; not of the AttrStore.
  std::int64_t metadata_bytes() const;
  bool is_persistent() const { return changes.journal != nullptr; }
  auto variables() { return catalog.variables | std::views::values; }
  auto variables() const { return catalog.variables | std::views::values; }

  /// Throws Error if the rank has ended.
  Task& running_task(const ClientId& client);
  /// Also throws if the request is from an earlier job of the task.
  Task& running_task(RequestKey key, const ClientId& client);
  /// Throws Error if the request comes from a job that has ended.
  void check_session(RequestKey key, const ClientId& client) const;
  void set_state(RequestKey key, OpenPut& put, OpenPut::State state);
  /// Moves the read to the right wait queue. Call when what it waits for may have changed.
  void requeue(RequestKey key, OpenRead& read);
  /// Whether a get of the step is fetching its elements, or may be about to.
  bool is_being_got(const Variable& variable, Step step) const;

  /// Makes the rank a writer of a variable that no workflow declares.
  void add_writer(Variable& variable, Task& task, const ClientId& client);
  /// The rank puts no more of this step.
  void close_step(Variable& variable, Task& task, const ClientId& client, Step step);
  /// Applies a change that this rank has made to its task's Reader, and journals it.
  template <class Change>
  void move_reader(Variable& variable, Reader& reader, const ClientId& client,
                   const Change& change) {
    const Step passed = reader.passed(client.rank);
    variable.update(reader, change);
    if (reader.passed(client.rank) > passed) note_input_released(client, reader);
    if (reader.declared()) changes.rank(variable, client.task, client.rank);
  }
  /// The rank has released input. A restart will not read that again, and so will not repeat the
  /// puts that the rank has made so far.
  void note_input_released(const ClientId& client, const Reader& reader);
  /// Applies a change to a writer's position, and wakes readers if the watermark has moved.
  template <class Move>
  void move_writer(Variable& variable, const Move& move) {
    const auto floors = variable.writers.floors();
    move();
    if (floors == variable.writers.floors()) return;
    // An undeclared writer may still put a closed step, so gets of it keep waiting.
    if (variable.plan || variable.writers.state.failure) {
      variable.touched.extend({floors.first, variable.writers.floor() - 1});
    }
    note_put_progress(variable);
  }
  /// Completes the steps that are now closed, and schedules the variable's readers to be retried.
  void note_put_progress(Variable& variable);

  /// The task's job has begun, or the task has ended without one. Wakes the `arrivals` of its
  /// outputs, which `must_recheck_reads` passes over until then.
  void note_start_or_end(const Task& task);

  /// Records that the task reads or writes the variable, and journals all its ranks' positions.
  void note_role(Task& task, Variable& variable);

  /// Creates the file streams of a run. Its tasks must be in the task table.
  void add_streams(const Run::State& run);
  /// The stream of the files that are written under `exec`, with the names of this run.
  FileStream& undeclared_files(const std::string& run);
  bool has_file_patterns() const {
    return std::ranges::any_of(file_streams, &FileStream::is_declared);
  }

  /// Keeps the first warning on each topic, for the run of this task.
  void warn(const std::string& task, const std::string& topic, const std::string& warning);

  /// Forgets the variables that nothing refers to and that have no state worth keeping.
  void sweep();

  /// Recounts the counters of all steps.
  void check_invariants();
};

/// Throws Error if `every`, `queue` or `window` is out of range.
void check_reader(const wire::ReaderPlan& plan);
/// Throws Error unless the step is from 0 to 2**60.
void check_step(Step step);

}  // namespace hetstage::server
