#pragma once

#include "server/flow/steps/empty_steps.hpp"
#include "server/flow/steps/reader.hpp"
#include "server/flow/steps/released_steps.hpp"
#include "server/flow/steps/step_set.hpp"
#include "server/flow/steps/writers.hpp"

namespace hetstage::server {

/// From `first` to `last`, inclusive.
struct StepRange {
  Step first = after_all_steps;
  Step last = before_all_steps;

  bool empty() const { return last < first; }
  void extend(StepRange other) {
    if (!other.empty()) *this = {std::min(first, other.first), std::max(last, other.last)};
  }
};

/// The steps of one variable, its writers and readers, and the rules for when each step is freed.
class Variable {
 public:
  using ById = std::unordered_map<std::uint64_t, Variable*>;

  /// The journal's record, apart from steps and tasks.
  struct State {
    std::uint64_t id = 0;
    std::string run;
    std::string label;
    std::optional<Policy> policy;
    std::optional<wire::VariablePlan> plan;
    bool external = false;
    Writers::State writers;
    Step trimmed = before_all_steps;
    bool ever_put = false;
    std::int64_t steps_complete = 0;
    std::optional<Step> latest_step;
    std::int64_t bytes_put = 0;
    StepSet put_steps;
    Step passed_idle_ranks = before_all_steps;
    Step presumed_absent = before_all_steps;
    bool lags = false;
    Step forgotten_to = before_all_steps;
    EmptySteps empty_steps;
    bool was_read_to_the_end = false;
    HETSTAGE_FIELDS(id, run, label, policy, plan, external, writers, trimmed, ever_put,
                    steps_complete, latest_step, bytes_put, put_steps, passed_idle_ranks,
                    presumed_absent, lags, forgotten_to, empty_steps, was_read_to_the_end)
  };

  /// `policy` is the default, if the state has none.
  Variable(const State& state, Policy policy, Mailbox& mail, JournalChanges& changes,
           StepStorage& storage, const ById& all);
  State state() const;

  const std::uint64_t id;
  std::string run;    ///< Its run, on a persistent service.
  std::string label;  ///< Its name within the run.
  std::string name;   ///< "RUN:LABEL", or just the label.
  Policy policy;
  std::optional<wire::VariablePlan> plan;  ///< Set if a workflow declares its writers.
  bool external = false;                   ///< A workflow declares that outside clients write it.
  Writers writers;
  std::map<std::string, Reader> readers;  ///< By task.
  std::map<Step, StepState> steps;
  ReleasedSteps released;
  StepSet put_steps;       ///< Every step that a put has ever named. Only with a plan.
  EmptySteps empty_steps;  ///< Those of `put_steps` that have no block.
  bool was_read_to_the_end =
      false;  ///< A reader's `steps` has been told that its writers have ended.
  /// The steps that puts or writers' moves have affected since blocked reads were last retried.
  StepRange touched;
  std::set<NodeId> plugin_gateways;  ///< The servers on which readers have asked for a plugin.

  bool of_freed_file = false;  ///< A dataset of a freed file, to forget once it has no steps.

  /// A reader waits once, for about a second, for ranks that have put nothing. After that, they are
  /// taken to have nothing to put.
  bool idle_ranks_noticed = false;
  bool idle_ranks_accepted = false;
  Step passed_idle_ranks = before_all_steps;
  /// A `steps` of several names has presumed that the missing steps before this one will never
  /// come.
  Step presumed_absent = before_all_steps;
  /// Some rank puts it far behind another variable, so none of its steps is presumed absent.
  bool lags = false;

  wire::VariableStatus status(bool details) const;
  /// Whether it has steps, or writers.
  bool in_use() const { return !steps.empty() || writers.any_live(); }
  bool is_spent() const { return of_freed_file && !plan && steps.empty(); }
  bool ever_put() const { return ever_put_; }
  bool kept() const { return !plan || plan->keep_all; }
  /// Whether the step stays, if it exists or were put, because few enough are newer.
  bool is_among_last(Step step) const {
    return plan && (plan->keep_last > 0 || plan->readers.empty()) && step > trimmed_;
  }
  bool deleted(Step step) const {
    return std::ranges::binary_search(deleted_, step) && !steps.contains(step);
  }

  /// No complete step is newer.
  Step newest_complete() const { return totals_.latest_step.value_or(before_all_steps); }
  void note_complete(Step step) { totals_.latest_step = std::max(newest_complete(), step); }

  StepState* find(Step step);
  /// Null if that incarnation of the step has been freed.
  StepState* find(Step step, StepId id);
  /// The first step from `step` on that the reader wants.
  std::map<Step, StepState>::const_iterator first_wanted(const Reader& reader, Step step) const;
  Reader* reader(const std::string& task);

  /// Whether all known writers have moved past the step, and it has no open put.
  bool closed(Step step) const;
  /// Whether the step must be kept, if it exists or were put.
  bool needed(Step step) const;
  /// Whether the step is due to a reader that does not follow `latest`.
  bool is_due_to_any(Step step) const;
  /// Whether all its readers take whatever is there at the time.
  bool has_only_latest_readers() const;
  /// Whether the elements that this client reads become immutable, so that late puts are checked.
  bool is_fixed_by(const ClientId& client) const;
  /// The admitted steps that the reader wants and has not reached.
  const Reader::Queue& queue_of(Reader& reader);
  /// Whether a new step would be one too many for this reader.
  bool queue_full(Reader& reader);

  /// Begins a put of the step. Returns its state, or null if nobody needs it.
  StepState* open(const wire::StepHeader& header, std::size_t ndim, StepId new_id,
                  std::uint32_t writer);
  void admit(Step step, StepState& state);
  void withdraw(Step step);
  /// A put was lost with a job that may be restarted.
  void lose_put(Step step);
  /// `new_elements` is how many of the block's elements no other had covered.
  void commit(Step step, const Box& box, std::int64_t new_elements, const std::string& attrs);
  /// The part of `commit` that recovery must repeat, as no store has a record of an empty block.
  void add_attrs(Step step, const Box& box, const std::string& attrs);
  /// The step's table, which is made at the first call.
  PutTable& table_of(StepState& state);
  /// After a restart, sets a step's counts from the blocks found. Returns false if some are
  /// missing.
  bool recount(Step step, const BlockTotals& found);
  /// Records that the rank is given these parts of the step or, if that is complete, all of it.
  void give(Step step, StepState& state, const ClientId& client,
            const std::vector<Hyperslab>& parts = {});
  /// Counts the step as missed by the reader, unless it has got it or a task that shares it still
  /// can.
  void miss(Step step, StepState& state, Reader& reader, Reader::Reason reason);
  /// Undoes one of the step's `open_gets`, and frees the step if nobody needs it.
  void unpin(Step step, StepId id);
  wire::StepHeader header(Step step, const StepState& state) const {
    return {state.put_as.empty() ? name : state.put_as, step, state.type, state.shape};
  }

  /// For a restart: moves a writer task back, and discards its blocks of incomplete steps.
  void rewind_writer(const std::string& task, std::uint32_t number);
  void apply_discard(const BlocksDiscarded& answer);

  /// Forgets that writers have ended or failed, because new ones have come.
  void begin_anew();

  /// Call when writers have moved on: completes closed steps, and drops what lossy queues must
  /// lose.
  void complete_closed_steps();
  /// Skips the oldest complete steps that `reader` has not been offered, until `keep` are left, or
  /// only the newest.
  void drop_oldest(Reader& reader, std::int64_t keep);
  /// Applies a change to a reader, and frees the steps that it releases.
  template <class Change>
  void update(Reader& reader, const Change& change) {
    const auto released = reader.released();
    const auto frontier = reader.frontier();
    change();
    if (reader.released() > released)
      free_released_steps(reader, {released + 1, reader.released()});
    if (reader.plan().latest) pass_over(reader, frontier);
  }
  /// For a rename: `hand_over` removes a step, and another variable's `take_over` adds it. No block
  /// moves.
  StepState hand_over(Step step);
  void take_over(Step step, StepState state);
  /// The step must exist.
  std::shared_ptr<const RetainedStep> retain(Step step);
  /// On a route, whose puts began at `routed.first`, all live readers have got and released the
  /// steps up to `routed.last`. With those that are still here, they were so many, of so many
  /// bytes.
  void skip(StepRange routed, std::int64_t count, std::int64_t bytes);
  void erase(std::optional<Step> step);
  void free(Step step);
  /// Frees a block that arrived after its step was freed, unless ReleasedSteps still has that step.
  void free_stray(Step step, StepId id);
  /// Frees those of these steps that nobody needs.
  void free_unneeded(Step first, Step last);

  void check_invariants();

 private:
  void update_charge(StepState& state) {
    state.charge.set(storage_.heap_bytes, state.heap_bytes());
  }
  void extend_reach(StepState& state, const Dims& corner, bool has_elements);
  void free_released_steps(Reader& reader, StepRange range);
  void note_deleted(Step step);
  /// Takes it out of `steps`.
  StepState remove(Step step);
  /// Writers may still put the steps from this one on, in this job or a later one.
  Step first_open() const;
  bool is_complete_in_partners(const Reader& reader, Step step) const;
  void update_completion(Step step, StepState& state);
  /// Frees a step whose puts were all cancelled or discarded, and which may be put again.
  void take_back(Step step);
  void complete(Step step, StepState& state);
  void pass_over(Reader& reader, Step old_frontier);
  void trim_to_queue();
  void trim_to_keep_last();

  Mailbox& mail_;
  JournalChanges& changes_;
  StepStorage& storage_;
  const ById& all_;
  std::set<Step> unclosed_;  ///< Steps that will be complete when they are closed.
  /// Sorted. Not a set, whose long-lived nodes would fragment the heap.
  std::vector<Step> deleted_;
  /// With `keep_last` or no readers, the steps up to this one stay only for readers.
  Step trimmed_ = before_all_steps;
  /// `StepState::accounted` of the steps that `take_back` has freed.
  std::map<Step, std::vector<std::uint32_t>> taken_back_;
  bool ever_put_ = false;
  wire::VariableStatus totals_;
};

}  // namespace hetstage::server
