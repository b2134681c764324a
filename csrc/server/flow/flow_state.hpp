#pragma once

#include <list>
#include <ranges>

#include "server/core/config.hpp"
#include "server/flow/files/file_stream.hpp"
#include "server/flow/steps/catalog.hpp"
#include "server/flow/streams/transaction.hpp"
#include "server/flow/waits/wait_graph.hpp"
#include "server/flow/waits/wait_queues.hpp"

namespace hetstage::server {

/// A put, from when it asks to be admitted until its block is indexed.
struct OpenPut {
  enum class State { throttled, out_of_space, admitted };
  /// What puts that wait together have in common.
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
  std::int64_t earlier_puts = 0;               ///< Those that its rank has made of the step.
  bool is_counted = false;                     ///< Among these, for later ones.
  std::unique_ptr<ExpectedContents> expected;  ///< If it is late.
  State state = State::throttled;
  bool expired = false;
  WaitQueues<Wait>::Membership membership;  ///< Unless it is admitted.

  /// Null if the step has been freed meanwhile.
  StepState* step_state() const { return variable->find(step, step_id); }
};

struct FileWait {
  TaskSet providers;
  std::string text;
};

/// An order for a file that has not been answered.
struct OpenFileCall {
  ClientId client;  ///< The rank that its process is of; under `exec`, the process itself.
  std::string process;
  wire::FileCall request;
  FileStream* stream = nullptr;
  std::string name;
  std::optional<FileWait> wait;
  /// No other thread gets into HDF5 meanwhile.
  static constexpr wire::WaitMode wait_mode{.alone = true};
};

/// A get, `steps` or `info` that has not been answered.
struct OpenRead {
  /// Of `steps`, if nothing can end its wait but blocks of the stream that is in its way, or news.
  struct Delay {
    Step from = 0;             ///< The step that the streams before that one have ready.
    std::size_t obstacle = 0;  ///< Among the streams.
    auto operator<=>(const Delay&) const = default;
  };
  /// What reads that wait together have in common.
  struct Wait {
    std::uint64_t watched = 0;  ///< The only variable whose puts concern them; 0 for several.
    std::uint64_t variable = 0;
    std::uint32_t task = 0;
    bool is_for_one_step = false;
    Step step = 0;
    bool waiting = false;
    bool queried = false;
    std::optional<Delay> delay;
    auto operator<=>(const Wait&) const = default;
  };

  /// The ranks of a task share that of their `steps`.
  struct Request {
    std::variant<wire::Get, wire::NextStep, wire::Describe> body;
    std::vector<Variable*> streams;  ///< Of `steps`.
  };

  ClientId client;
  std::uint32_t task = 0;  ///< Its number.
  wire::WaitMode wait_mode;
  bool waiting = false;          ///< Otherwise the index may be about to answer it.
  Variable* variable = nullptr;  ///< With `step`, what it waits for.
  Step step = 0;
  std::shared_ptr<Request> request;
  WaitQueues<Wait>::Membership membership;
  std::optional<Delay> delay;
  /// The step that the index has been asked about. That step counts it as an open get.
  std::optional<StepId> queried;
  std::unique_ptr<Dims> queried_reach;  ///< If that has stood in for the step's shape.
  /// A get of an incomplete step first asks only whether blocks cover its region, and has them
  /// fetched once no open put may change it. This is the number of that inquiry, until then.
  std::uint64_t coverage_query = 0;
  int rewinds = 0;  ///< The step's, at the time of the inquiry.
  bool is_covered = false;
  bool is_fetching = false;
  bool expired = false;
  /// If the variable is a file's: the version, and before that the wait for its close.
  std::pair<FileStream*, FileId> file;
  std::optional<FileWait> file_wait;
  std::unique_ptr<Snapshot> snapshot;  ///< If its step is a flush's.

  const std::vector<Variable*>& streams() const { return request->streams; }
  bool is_steps() const { return !streams().empty(); }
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
  std::list<FileStream> file_streams;
  ByRequest<OpenFileCall> file_calls;
  std::map<Transaction::Key, Transaction> transactions;
  /// Those of jobs that have gone, whose last requests may still be on their way.
  std::set<SessionId> stale_sessions;
  const std::int64_t memory_bytes;  ///< This server's.
  /// This server's store holds its puts back well before that, but does not see all puts.
  const std::int64_t most_metadata_bytes;

  /// By the session's number and the step's, with what the step is.
  std::multimap<std::pair<SessionId, StepId>, std::pair<Variable*, Step>> client_pins;

  /// Set by whatever may let a waiting read go on, or end its hope.
  bool must_recheck_reads = false;
  /// Where puts have begun or ended. That is news only to the reads of their `touched` steps.
  std::vector<Variable*> progressed;

  /// Of variables, steps and transactions, and of the journal; not of the AttrStore.
  std::int64_t metadata_bytes() const;
  bool is_persistent() const { return changes.journal != nullptr; }
  auto variables() { return catalog.variables | std::views::values; }
  auto variables() const { return catalog.variables | std::views::values; }

  /// Throws Error if the rank has ended.
  Task& running_task(const ClientId& client);
  /// Also if the request is of an earlier job.
  Task& running_task(RequestKey key, const ClientId& client);
  void set_state(RequestKey key, OpenPut& put, OpenPut::State state);
  /// To be called when what the read waits for may have changed.
  void requeue(RequestKey key, OpenRead& read);
  /// Whether a get of the step is fetching its elements, or may be about to.
  bool is_being_got(const Variable& variable, Step step) const;

  /// Makes the rank a writer of a variable that no workflow declares.
  void add_writer(Variable& variable, Task& task, const ClientId& client);
  /// The rank puts no more of this step.
  void close_step(Variable& variable, Task& task, const ClientId& client, Step step);
  /// Applies a change to a reader, by a call of this rank.
  template <class Change>
  void move_reader(Variable& variable, Reader& reader, const ClientId& client,
                   const Change& change) {
    const Step passed = reader.passed(client.rank);
    variable.update(reader, change);
    if (reader.passed(client.rank) > passed) note_input_released(client, reader);
    if (reader.declared()) changes.rank(variable, client.task, client.rank);
  }
  /// A restart will not go back to that input, nor then to the steps that the rank has put so far.
  void note_input_released(const ClientId& client, const Reader& reader);
  /// Applies a move of some writer, and stirs the variable if readers can tell.
  template <class Move>
  void move_writer(Variable& variable, const Move& move) {
    const auto floors = variable.writers.floors();
    move();
    if (floors == variable.writers.floors()) return;
    // Without a plan or a failure, a closed step may still be put, and so gets of it wait on.
    if (variable.plan || variable.writers.state.failure) {
      variable.touched.extend({floors.first, variable.writers.floor() - 1});
    }
    note_put_progress(variable);
  }
  /// Draws the consequences of puts having begun or ended.
  void note_put_progress(Variable& variable);

  /// The task has become a reader or a writer of the variable, or all its ranks have moved.
  void note_role(Task& task, Variable& variable);

  /// Makes the streams of a run whose tasks are known.
  void add_streams(const Run::State& run);
  /// The stream of the files that are written under `exec`, with the names of this run.
  FileStream& undeclared_files(const std::string& run);
  bool has_file_patterns() const {
    return std::ranges::any_of(file_streams, &FileStream::is_declared);
  }

  /// Keeps the first warning on each topic, for the run of this task.
  void warn(const std::string& task, const std::string& topic, const std::string& warning);

  /// Forgets the variables that nothing refers to, and that have nothing to remember.
  void sweep();

  /// Recounts what steps count by hand.
  void check_invariants();
};

/// Throws Error if its numbers make no sense.
void check_reader(const wire::ReaderPlan& plan);
/// Throws Error unless the step is from 0 to 2**60.
void check_step(Step step);

}  // namespace hetstage::server
