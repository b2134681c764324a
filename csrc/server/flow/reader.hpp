#pragma once

#include <set>

#include "server/by_ticket.hpp"
#include "server/flow/census.hpp"

namespace hetstage::server {

/// How far one task has come in one variable, and which steps it still holds.
///
/// A task that the workflow does not declare as a reader holds only what it has been offered.
class Reader {
 public:
  /// What is stored of the task.
  struct State {
    wire::ReaderPlan plan;
    bool running = false;
    std::int64_t skipped = 0;
    Step frontier = before_all_steps;
    Step left_at = before_all_steps;
    std::vector<Step> asked;
    std::vector<Step> offered;
    std::vector<Step> dropped;
    HETSTAGE_FIELDS(plan, running, skipped, frontier, left_at, asked, offered, dropped)
  };
  /// What is stored of a rank that has not ended.
  struct Mark {
    Step released = before_all_steps;
    Step resumed = before_all_steps;  ///< What it had released when its job began.
    HETSTAGE_FIELDS(released, resumed)
  };

  /// With no ranks, until they are restored.
  explicit Reader(const State& state);
  /// `plan.ranks` lists every rank that reads.
  Reader(wire::ReaderPlan plan, bool declared);

  const wire::ReaderPlan& plan() const { return plan_; }
  bool declared() const { return declared_; }
  bool has(int rank) const { return ranks_.contains(rank); }
  bool is_last(int rank) const { return ranks_.size() == 1 && has(rank); }
  bool ended() const { return ranks_.empty(); }

  /// Whether the task loses steps rather than hold a writer back.
  bool lossy() const { return plan_.drop || plan_.latest; }
  /// Whether it is not simply offered every step.
  bool selective() const { return lossy() || !plan_.share.empty(); }
  void follow_latest() { plan_.latest = true; }

  /// Whether the step is one of the task's, and has not been skipped for it.
  bool wants(Step step) const;
  /// The first of the task's steps from `step` on, skipped or not.
  Step round_up(Step step) const { return (step + plan_.every - 1) / plan_.every * plan_.every; }
  bool holds(Step step) const;
  bool holds(Step step, int rank) const {
    return has(rank) && holds(step) && step > released(rank);
  }

  /// What the slowest rank that reads at all has asked for, and what the fastest has.
  Step reached() const;
  Step frontier() const { return frontier_; }

  Step released(int rank) const { return ranks_.at(rank).released; }
  Step resumed(int rank) const { return ranks_.at(rank).resumed; }
  /// No step up to this one is held.
  Step released() const;

  /// The first step after `after` that another rank has been offered, and this one not yet.
  std::optional<Step> offered_to_others(int rank, Step after) const;

  /// Whether its ranks are done with all that they have been offered.
  bool is_free() const { return busy_ranks_ == 0; }

  /// Whether ever more steps are asked for and not released.
  bool piling_up() const { return std::ssize(asked_) > 2 * plan_.queue + plan_.window + 2; }

  void ask(int rank, Step step);
  void offer(int rank, Step step);
  /// The rank is done with `step` in `steps`.
  void move_on(int rank, Step step);
  /// A blocking get has finished.
  void read(int rank, Step step);
  void release(int rank, Step step);
  void end(int rank);
  /// Releases, for all ranks, what any has asked for.
  void let_go();

  /// The next job's ranks go on where those of this one have left off.
  void end_iteration();
  /// All ranks come back, at the first step that any has not released.
  void rewind();
  /// Ends all ranks, until `rewind`.
  void stand_aside();

  State state() const;
  std::optional<Mark> mark(int rank) const;
  void restore(int rank, const Mark& mark);

  void skip(Step step) { dropped_.insert(step); }
  Step skipped_to() const { return dropped_.empty() ? before_all_steps : *dropped_.rbegin(); }

  std::int64_t skipped = 0;  ///< Steps that the task has lost.
  bool running = false;      ///< Whether it has been launched, and so holds writers back.

 private:
  struct Rank {
    Step asked = before_all_steps;
    Step offered = before_all_steps;
    Step released = before_all_steps;
    Step resumed = before_all_steps;
    Step passed = before_all_steps;  ///< In `steps`.
    std::set<Step> window;

    bool is_busy() const { return passed < offered; }
  };

  void note_in_window(Rank& rank, Step step) const;
  void prune();

  wire::ReaderPlan plan_;
  bool declared_;
  ByRank<Rank> ranks_;  ///< Those that have not ended.
  int busy_ranks_ = 0;
  Census asks_;
  Census releases_;
  Step frontier_ = before_all_steps;
  Step left_at_ = before_all_steps;  ///< What it had released when it stood aside.
  // Of the steps that some rank has yet to release:
  std::set<Step> asked_;
  std::set<Step> offered_;
  std::set<Step> dropped_;
};

}  // namespace hetstage::server
