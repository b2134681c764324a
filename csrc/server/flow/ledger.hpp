#pragma once

#include <list>
#include <ranges>

#include "server/flow/catalog.hpp"
#include "server/flow/file_stream.hpp"
#include "server/flow/wait_graph.hpp"

namespace hetstage::server {

/// A put, from when it asks to be admitted until its block is indexed.
struct OpenPut {
  enum class State { held, starved, admitted };

  Who who;
  wire::Patience patience;
  Variable* variable = nullptr;
  Step step = 0;
  StepId step_id = 0;
  BlockId block = 0;
  NodeId store = 0;
  bool reserve = false;
  std::uint32_t writer = 0;
  std::optional<Dims> corner;  ///< Only if the step has no shape.
  State state = State::held;
  bool expired = false;

  /// Null if the step has been freed meanwhile.
  StepState* step_state() const {
    StepState* state = variable->find(step);
    return state && state->id == step_id ? state : nullptr;
  }
};

struct FileWait {
  TaskSet providers;
  std::string text;
};

/// An order for a file that has not been answered.
struct OpenOrder {
  Who who;  ///< The rank that its process is of.
  std::string process;
  wire::FileOrder request;
  FileStream* stream = nullptr;
  std::string name;
  std::optional<FileWait> wait;
  /// No other thread gets into HDF5 meanwhile.
  static constexpr wire::Patience patience{.alone = true};
};

/// A get, `steps` or `info` that has not been answered.
struct OpenRead {
  Who who;
  wire::Patience patience;
  std::variant<wire::Get, wire::Next, wire::Describe> request;
  Variable* variable = nullptr;  ///< With `step`, what it waits for.
  Step step = 0;
  std::vector<Variable*> streams;  ///< Of `steps`.
  bool waiting = false;            ///< Otherwise the index may be about to answer it.
  /// The step and shape that the index has been asked about. That step counts it as an open get.
  std::optional<std::pair<StepId, std::optional<Dims>>> queried;
  /// If the variable is a file's: the wait for its close, and then the version.
  std::optional<FileWait> file_wait;
  std::pair<FileStream*, FileId> file;

  /// Once its step is complete, the word that it no longer waits is only on its way.
  bool is_waiting() const {
    const StepState* state = queried ? variable->find(step) : nullptr;
    return waiting && !(state && state->complete && state->shape);
  }
};

/// Everything that flow control knows.
class Ledger {
 public:
  Ledger(Policy policy, Mailbox& mail, Journal* journal)
      : mail(mail), changes{journal}, catalog(policy, mail, changes) {}

  Mailbox& mail;
  Changes changes;
  Roster roster;
  Catalog catalog;
  ByTicketUnordered<OpenPut> puts;
  ByTicketUnordered<OpenRead> reads;
  std::set<std::pair<Step, Ticket>> held;  ///< The puts that wait for a queue.
  std::list<FileStream> streams;
  ByTicket<OpenOrder> file_orders;

  /// By the session's number and the step's, with what the step is.
  std::multimap<std::pair<SessionId, StepId>, std::pair<Variable*, Step>> keeps;

  /// Set by whatever may let a waiting read go on, or end its hope.
  bool news = false;

  bool is_persistent() const { return changes.journal != nullptr; }
  auto variables() { return catalog.variables | std::views::values; }
  auto variables() const { return catalog.variables | std::views::values; }

  /// Throws Error if the rank has ended.
  Task& running_task(const Who& who);
  /// The task has become a reader or a writer of the variable, or all its ranks have moved.
  void note_role(Task& task, Variable& variable);

  /// Makes the streams of a run whose tasks are known.
  void add_streams(const Run::State& run);

  /// Keeps the first warning on each topic, for the run of this task.
  void warn(const std::string& task, const std::string& topic, const std::string& warning);

  /// Forgets the variables that nothing refers to, and that have nothing to remember.
  void sweep();
};

/// Throws Error if its numbers make no sense.
void check_reader(const wire::ReaderPlan& plan);
/// Throws Error unless the step is from 0 to 2**60.
void check_step(Step step);

}  // namespace hetstage::server
