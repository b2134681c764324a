#pragma once

#include "server/flow/changes.hpp"
#include "server/flow/reader.hpp"
#include "server/flow/writers.hpp"
#include "server/mailbox.hpp"

namespace hetstage::server {

/// What is known of one step, from the first put that asks to be admitted.
struct StepState {
  StepId id = 0;
  wire::ElementType type;
  std::optional<Dims> shape;  ///< As its writers gave it.
  Dims reach;                 ///< The far corner of its blocks.
  std::vector<std::string> attrs;
  bool has_blocks = false;
  bool has_elements = false;
  bool complete = false;
  std::vector<std::uint32_t> writers;  ///< The numbers of the tasks that have asked to put it.
  bool cut_short = false;  ///< It has no shape, and its last writer failed before closing it.
  bool was_kept = false;
  HETSTAGE_FIELDS(id, type, shape, reach, attrs, has_blocks, has_elements, complete, writers,
                  cut_short, was_kept)

  // Not stored:
  std::int64_t covered = 0;  ///< Elements.
  int open_puts = 0;         ///< And answers to Discard that are awaited.
  int open_gets = 0;         ///< Which keep it from being freed, unless it is deleted.
  int keeps = 0;             ///< Those of the open gets that are a Keep.
  int discards = 0;
  bool admitted = false;

  /// Unknown for a step that was put with no shape, until that is complete.
  std::optional<Dims> final_shape() const { return shape || !complete ? shape : reach; }
};

/// What `steps` may expect of a variable.
struct Prospect {
  enum class Kind {
    ready,
    pending,
    silent,  ///< Ready, unless a rank that has put nothing yet puts an earlier step.
    ended,
  };

  Kind kind = Kind::pending;
  Step step = 0;                   ///< If not ready, the first that may come.
  std::optional<Step> incomplete;  ///< A step that was passed because it has a hole for good.
};

/// The steps of one variable, who writes and reads them, and when each may go.
class Variable {
 public:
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
    HETSTAGE_FIELDS(id, run, label, policy, plan, external, writers, trimmed, ever_put,
                    steps_complete, latest_step, bytes_put)
  };

  /// The policy is for want of one of its own.
  Variable(const State& state, Policy policy, Mailbox& mail, Changes& changes);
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
  std::set<NodeId> plugin_gateways;  ///< The servers on which readers have asked for a plugin.

  bool of_freed_file = false;  ///< Then, with no steps, it is not worth remembering.

  /// Ranks that have put nothing are waited for once, and then taken to have nothing to put.
  bool silence_noticed = false;
  bool silence_accepted = false;
  Step passed_in_silence = before_all_steps;

  wire::VariableStatus status(bool details) const;
  /// Whether it has steps, or writers.
  bool in_use() const { return !steps.empty() || writers.any_live(); }
  bool is_spent() const { return of_freed_file && !plan && steps.empty(); }
  bool ever_put() const { return ever_put_; }
  bool kept() const { return !plan || plan->keep_all; }
  bool deleted(Step step) const {
    return std::ranges::binary_search(deleted_, step) && !steps.contains(step);
  }

  StepState* find(Step step);
  Reader* reader(const std::string& task);

  /// Whether no more blocks are expected from the writers that are known.
  bool closed(Step step) const;
  /// Whether the step is, or would be, worth keeping.
  bool needed(Step step) const;
  /// Whether a new step would be one too many for this reader.
  bool queue_full(const Reader& reader) const;

  /// The first complete step from `from` on, such that no other can come before it.
  /// `writing_over` stands for: take the writers to have ended.
  Prospect first_complete(Step from, const Reader& reader, bool writing_over) const;

  /// Throws Error if the put contradicts the step's other blocks.
  void check(const wire::StepHeader& header, const Dims& corner) const;
  StepState& open(const wire::StepHeader& header, std::size_t ndim, StepId new_id,
                  std::uint32_t writer);
  void withdraw(Step step);
  /// `corner` is the block's far one, if the step has no shape.
  void commit(Step step, const Indexed& block, const Dims* corner);
  /// Takes a stored step to have the blocks that have been found. Returns false if some are
  /// missing.
  bool recount(Step step, const Tally& found);
  /// A get that has kept this incarnation of the step is over.
  void unpin(Step step, StepId id);
  wire::StepHeader header(Step step, const StepState& state) const {
    return {name, step, state.type, state.shape};
  }

  /// Takes a task back to where its next job can begin, and discards what it has left incomplete.
  void rewind_writer(const std::string& task, std::uint32_t number);
  void uncover(const Uncovered& answer);

  /// Forgets that writers have ended, or failed, as others are to come.
  void begin_anew();

  /// Draws the consequences of writers having moved on.
  void settle();
  /// Skips the oldest complete steps that `reader` has not been offered, until `keep` are left, or
  /// only the newest.
  void shed(Reader& reader, std::int64_t keep);
  /// Applies a change to a reader, and frees what that lets go.
  template <class Change>
  void update(Reader& reader, const Change& change) {
    const auto released = reader.released();
    const auto frontier = reader.frontier();
    change();
    collect(released + 1, reader.released());
    if (reader.plan().latest) pass_over(reader, frontier);
  }
  void erase(std::optional<Step> step);
  void free(Step step);
  /// Frees those of these steps that nobody needs.
  void collect(Step first, Step last);

 private:
  void absorb(StepState& state, const Dims* corner, bool has_elements);
  void review(Step step, StepState& state);
  void complete(Step step, StepState& state);
  void pass_over(Reader& reader, Step old_frontier);
  void trim();

  Mailbox& mail_;
  Changes& changes_;
  std::set<Step> unshaped_;    ///< Steps that will be complete when they are closed.
  std::vector<Step> deleted_;  ///< In order. They last, and as nodes would keep the heap in pieces.
  Step trimmed_ = before_all_steps;  ///< With no readers, the steps up to this one are too old.
  bool ever_put_ = false;
  wire::VariableStatus totals_;
};

}  // namespace hetstage::server
