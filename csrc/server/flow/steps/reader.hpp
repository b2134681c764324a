#pragma once

#include <set>

#include "server/core/containers.hpp"
#include "server/flow/steps/step_watermark.hpp"
#include "wire/queue_rules.hpp"

namespace hetstage::server {

/// One task's position in one variable, and the steps that it still holds.
///
/// A declared reader holds every step that is due to it until all its ranks have released it. An
/// undeclared one holds only the steps that it has asked for.
class Reader {
 public:
  /// The journal's record of the task.
  struct State {
    wire::ReaderPlan plan;
    bool running = false;
    std::int64_t skipped = 0;
    Step frontier = before_all_steps;
    Step left_at = before_all_steps;
    std::vector<Step> asked;
    std::vector<Step> offered;
    std::vector<Step> dropped;
    Step left_after = before_all_steps;
    wire::MissedSteps missed;
    bool latest_by_call = false;
    Step read_before_restart = after_all_steps;
    HETSTAGE_FIELDS(plan, running, skipped, frontier, left_at, asked, offered, dropped, left_after,
                    missed, latest_by_call, read_before_restart)
  };
  /// The journal's record of a live rank.
  struct Cursor {
    Step released = before_all_steps;
    Step resumed = before_all_steps;  ///< `passed` when its job began.
    Step passed = before_all_steps;
    HETSTAGE_FIELDS(released, resumed, passed)
  };
  /// What loop_checks.hpp needs to see that a rank's `steps` would miss some. It lasts for one job.
  struct Loop {
    int pid = 0;                           ///< The process that last moved on.
    Step after = before_all_steps;         ///< The last step that it has moved on from.
    Step hole = before_all_steps;          ///< The last step that was reported to have a hole.
    Step outrun = before_all_steps;        ///< The last step that gets pushed out of the window.
    std::vector<std::string> ended_names;  ///< The names of a loop that has reached its end.
  };
  /// The backlog: the admitted steps after `from` that it wants. Variable maintains it.
  struct Queue {
    Step from = after_all_steps;
    std::set<Step, std::less<>, RecyclingAllocator<Step>> steps;
  };
  using Reason = std::int64_t wire::MissedSteps::*;

  /// With no ranks, until they are restored.
  Reader(const State& state, std::uint32_t task);
  /// `plan.ranks` lists every rank that reads.
  Reader(wire::ReaderPlan plan, std::uint32_t task, bool declared);

  const std::uint32_t task;  ///< The task's number.

  const wire::ReaderPlan& plan() const { return plan_; }
  bool declared() const { return declared_; }
  bool has(int rank) const { return ranks_.contains(rank); }
  bool is_last(int rank) const { return ranks_.size() == 1 && has(rank); }
  bool ended() const { return ranks_.empty(); }

  /// Whether the task loses steps rather than hold a writer back.
  bool lossy() const { return queue_rules::is_lossy(plan_); }
  /// Whether it may be offered only some of the steps that are due to it.
  bool selective() const { return lossy() || !plan_.share.empty(); }
  /// Applies the `latest` argument of its last `steps` call. That drops no step that is kept
  /// anyway.
  void follow_latest(bool latest, bool steps_are_kept);
  bool follows_latest() const { return follows_latest_ || plan_.latest; }

  bool is_due(Step step) const { return declared_ && queue_rules::is_due(plan_, step); }
  /// Whether the step is one of the task's, and has not been skipped for it.
  bool wants(Step step) const;
  /// The first step from `step` on that `every` selects.
  Step round_up(Step step) const { return (step + plan_.every - 1) / plan_.every * plan_.every; }
  bool holds(Step step) const;
  bool holds(Step step, int rank) const {
    return has(rank) && holds(step) && step > released(rank);
  }

  /// The task's position is the last step that its slowest rank has asked for; ranks that never
  /// read the variable are ignored. The frontier is the position of its fastest rank.
  Step reached() const;
  Step frontier() const { return frontier_; }

  Step asked(int rank) const { return ranks_.at(rank).asked; }
  /// Of a step that it holds: false if its `window` shows that it has left that one out.
  bool has_read(int rank, Step step) const {
    return plan_.window == 0 || ranks_.at(rank).window.contains(step);
  }
  Step released(int rank) const { return ranks_.at(rank).released; }
  Step resumed(int rank) const { return ranks_.at(rank).resumed; }
  /// The last step that it has moved on from in `steps`, or released. A `window` may still hold it.
  Step passed(int rank) const { return ranks_.at(rank).done_with(); }
  Loop& loop(int rank) { return ranks_.at(rank).loop; }
  /// The step that the rank has been offered and has not moved on from, if any.
  std::optional<Step> current(int rank) const;
  /// Whether the rank, in a restarted job, is at a step that no earlier attempt reached.
  bool is_past_earlier_attempts(int rank) const;
  /// No step up to this one is held.
  Step released() const;

  /// The first step after `after` that another rank has been offered, and this one not yet.
  std::optional<Step> offered_to_others(int rank, Step after) const;

  /// Whether its ranks are done with all that they have been offered.
  bool is_free() const { return busy_ranks_ == 0; }

  /// Whether it has asked for far more steps than it has released.
  bool piling_up() const { return is_over_limit(std::ssize(asked_)); }
  bool is_over_limit(std::int64_t steps) const { return queue_rules::is_over_limit(plan_, steps); }

  void ask(int rank, Step step);
  void offer(int rank, Step step);
  /// The rank is done with `step` in `steps`.
  void move_on(int rank, Step step);
  /// `latest` has returned this step, so the rank is done with those that it returned before.
  void take_latest(int rank, Step step);
  /// A blocking get has finished, which may slide the window.
  void read(int rank, Step step);
  void release(int rank, Step step);
  void end(int rank);
  /// Releases, for all ranks, what any has asked for.
  void release_requested();

  /// The next iteration's ranks continue where these stopped.
  void end_iteration();
  /// For a restart: revives all ranks, at the first step that any is not done with.
  void rewind();
  /// Ends all ranks, and remembers their position for `rewind`.
  void suspend();

  State state() const;
  std::optional<Cursor> cursor(int rank) const;
  void restore(int rank, const Cursor& cursor);

  void skip(Step step) {
    dropped_.insert(step);
    queue.steps.erase(step);
  }

  void count_miss(Reason reason, std::int64_t steps = 1);
  /// Why it would miss a step that it does not hold.
  Reason reason_to_miss(Step step) const;

  void check_invariants() const;

  std::int64_t skipped = 0;  ///< Steps that `steps` has passed over.
  wire::MissedSteps missed;
  /// Another name in its `steps` has no more steps up to this one.
  Step unmatched_to = before_all_steps;
  std::vector<std::uint64_t> partners;  ///< The ids of those other names.
  Queue queue;
  bool running = false;         ///< Its job has started, so it applies back-pressure.
  bool is_in_arrivals = false;  ///< A rank has followed the variable with `arrivals`.

 private:
  struct Rank {
    Step asked = before_all_steps;
    Step offered = before_all_steps;
    Step released = before_all_steps;
    Step resumed = before_all_steps;
    Step passed = before_all_steps;  ///< In `steps`.
    std::set<Step> window;
    Loop loop;

    bool is_busy() const { return passed < offered; }
    Step done_with() const { return std::max(passed, released); }
  };

  void note_in_window(Rank& rank, Step step) const;
  /// Releases the steps that must leave the window to make room for one after `step`.
  void slide_window(int rank, Step step);
  void note_leaving();
  void prune();

  wire::ReaderPlan plan_;
  bool declared_;
  bool follows_latest_ = false;  ///< By a call's argument, not by its declaration.
  Step read_before_restart_ = after_all_steps;
  ByRank<Rank> ranks_;  ///< Those that have not ended.
  int busy_ranks_ = 0;
  StepWatermark asks_;
  StepWatermark releases_;
  Step frontier_ = before_all_steps;
  Step left_at_ = before_all_steps;     ///< `released()` when it was suspended.
  Step left_after_ = before_all_steps;  ///< The slowest rank's `passed` at that time.
  // Of the steps that some rank has yet to release:
  std::set<Step> asked_;
  std::set<Step> offered_;
  std::set<Step> dropped_;
};

}  // namespace hetstage::server
