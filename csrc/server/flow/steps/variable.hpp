#pragma once

#include "server/flow/steps/empty_steps.hpp"
#include "server/flow/steps/reader.hpp"
#include "server/flow/steps/released_steps.hpp"
#include "server/flow/steps/step_set.hpp"
#include "server/flow/steps/writers.hpp"

namespace hetstage::server {

/// From `first` to `last`, with both.
struct StepRange {
  Step first = after_all_steps;
  Step last = before_all_steps;

  bool empty() const { return last < first; }
  void extend(StepRange other) {
    if (!other.empty()) *this = {std::min(first, other.first), std::max(last, other.last)};
  }
};

/// The steps of one variable, who writes and reads them, and when each may go.
class Variable {
 public:
  using ById = std::unordered_map<std::uint64_t, Variable*>;

  /// What is stored of it, apart from its steps and its tasks.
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

  /// The policy is for want of one of its own.
  Variable(const State& state, Policy policy, Mailbox& mail, JournalChanges& changes,
           StepStorage& storage, const ById& all);
  State state() const;

  const std::uint64_t id;
  std::string run;    ///< The one that it belongs to, on a persistent service.
  std::string label;  ///< Its name there.
  std::string name;   ///< Both.
  Policy policy;
  std::optional<wire::VariablePlan> plan;  ///< If a workflow declares that it writes it.
  bool external = false;                   ///< If one declares that others do.
  Writers writers;
  std::map<std::string, Reader> readers;  ///< By task.
  std::map<Step, StepState> steps;
  ReleasedSteps released;
  StepSet put_steps;  ///< Those that a put has ever named, if a workflow declares the variable.
  EmptySteps empty_steps;  ///< Of those.
  bool was_read_to_the_end =
      false;  ///< A reader's `steps` has been told that its writers have ended.
  /// Where puts have begun or ended, or writers have moved past, since reads were last revisited.
  StepRange touched;
  std::set<NodeId> plugin_gateways;  ///< The servers on which readers have asked for a plugin.

  bool of_freed_file = false;  ///< Then, with no steps, it is not worth remembering.

  /// Ranks that have put nothing are waited for once, and then taken to have nothing to put.
  bool idle_ranks_noticed = false;
  bool idle_ranks_accepted = false;
  Step passed_idle_ranks = before_all_steps;
  /// `steps` of several names has taken it to lack the steps before this one that it does not have.
  Step presumed_absent = before_all_steps;
  /// A rank has put it well behind another variable, and so nothing is presumed of it.
  bool lags = false;

  wire::VariableStatus status(bool details) const;
  /// Whether it has steps, or writers.
  bool in_use() const { return !steps.empty() || writers.any_live(); }
  bool is_spent() const { return of_freed_file && !plan && steps.empty(); }
  bool ever_put() const { return ever_put_; }
  bool kept() const { return !plan || plan->keep_all; }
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

  /// Whether no more blocks are expected from the writers that are known.
  bool closed(Step step) const;
  /// Whether the step is, or would be, worth keeping.
  bool needed(Step step) const;
  /// Whether a reader that is to get each of its steps has this one among them.
  bool is_due_to_any(Step step) const;
  /// Whether all its readers take whatever is there at the time.
  bool has_only_latest_readers() const;
  /// Whether no later put may change what this rank is given.
  bool is_fixed_by(const ClientId& client) const;
  /// The admitted steps that the reader wants and has not reached.
  const Reader::Queue& queue_of(Reader& reader);
  /// Whether a new step would be one too many for this reader.
  bool queue_full(Reader& reader);

  /// A put has named the step. Returns its state, unless nobody needs it.
  StepState* open(const wire::StepHeader& header, std::size_t ndim, StepId new_id,
                  std::uint32_t writer);
  void admit(Step step, StepState& state);
  void withdraw(Step step);
  /// A put has gone with a job that may be started again.
  void lose_put(Step step);
  /// `new_elements` is how many of the block's elements no other had covered.
  void commit(Step step, const Box& box, std::int64_t new_elements, const std::string& attrs);
  /// The part of `commit` that `recount` cannot do for an empty block.
  void add_attrs(Step step, const Box& box, const std::string& attrs);
  /// Takes a stored step to have the blocks that have been found. Returns false if some are
  /// missing.
  bool recount(Step step, const BlockTotals& found);
  /// The rank is given these parts of a step; of a complete one, that stands for all.
  void give(Step step, StepState& state, const ClientId& client,
            const std::vector<Hyperslab>& parts = {});
  /// Counts a step that is due to the reader as missed, unless it has got it or another copy can.
  void miss(Step step, StepState& state, Reader& reader, Reader::Reason reason);
  /// A get that has kept this incarnation of the step is over.
  void unpin(Step step, StepId id);
  wire::StepHeader header(Step step, const StepState& state) const {
    return {state.put_as.empty() ? name : state.put_as, step, state.type, state.shape};
  }

  /// Takes a task back to where its next job can begin, and discards what it has left incomplete.
  void rewind_writer(const std::string& task, std::uint32_t number);
  void apply_discard(const BlocksDiscarded& answer);

  /// Forgets that writers have ended, or failed, as others are to come.
  void begin_anew();

  /// Draws the consequences of writers having moved on.
  void complete_closed_steps();
  /// Skips the oldest complete steps that `reader` has not been offered, until `keep` are left, or
  /// only the newest.
  void drop_oldest(Reader& reader, std::int64_t keep);
  /// Applies a change to a reader, and frees what that lets go.
  template <class Change>
  void update(Reader& reader, const Change& change) {
    const auto released = reader.released();
    const auto frontier = reader.frontier();
    change();
    if (reader.released() > released)
      free_released_steps(reader, {released + 1, reader.released()});
    if (reader.plan().latest) pass_over(reader, frontier);
  }
  /// Takes a step out, and gives it to a variable that does not have it. No block moves.
  StepState hand_over(Step step);
  void take_over(Step step, StepState state);
  /// Of a step that exists.
  std::shared_ptr<const RetainedStep> retain(Step step);
  void erase(std::optional<Step> step);
  void free(Step step);
  /// Frees a block that has come after its step has gone, unless that is still kept to compare
  /// with.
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
  /// Frees a step whose puts have all been taken back, and may come again.
  void take_back(Step step);
  void complete(Step step, StepState& state);
  void pass_over(Reader& reader, Step old_frontier);
  void trim();

  Mailbox& mail_;
  JournalChanges& changes_;
  StepStorage& storage_;
  const ById& all_;
  std::set<Step> unclosed_;    ///< Steps that will be complete when they are closed.
  std::vector<Step> deleted_;  ///< In order. They last, and as nodes would keep the heap in pieces.
  Step trimmed_ = before_all_steps;  ///< With no readers, the steps up to this one are too old.
  /// Of the steps that have been taken back: `StepState::accounted`.
  std::map<Step, std::vector<std::uint32_t>> taken_back_;
  bool ever_put_ = false;
  wire::VariableStatus totals_;
};

}  // namespace hetstage::server
