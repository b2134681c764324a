#pragma once

#include <set>

#include "server/core/containers.hpp"
#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// The ranks that may still put blocks of one variable, and each one's position.
///
/// A restarted job is a new *attempt*. It runs its code again, so its puts that earlier attempts
/// already made are *repeats*, which are acknowledged and ignored.
class Writers {
 public:
  struct Failure {
    Step from = 0;  ///< The first step that may lack the failed rank's blocks.
    std::string text;
    bool final = false;
    HETSTAGE_FIELDS(from, text, final)
  };

  /// The journal's record of all writers.
  struct State {
    bool any = false;
    bool by_hand = false;
    std::optional<Failure> failure;
    HETSTAGE_FIELDS(any, by_hand, failure)
  };

  /// A point in a rank's sequence of puts: a step, and how many puts of it.
  struct Progress {
    Step step = before_all_steps;
    std::int64_t puts = 0;
    HETSTAGE_FIELDS(step, puts)
    auto operator<=>(const Progress&) const = default;
  };

  /// One rank's position, and the journal's record of it.
  struct Cursor {
    enum class Life : std::uint8_t { live, done, failed };

    Life life = Life::live;
    Step position = before_all_steps;
    Step base = before_all_steps;   ///< The first step of this iteration.
    Step reach = before_all_steps;  ///< The highest step that it has ever put.
    std::int64_t made = 0;          ///< Its puts of the step at `position`, in this attempt.
    /// Earlier attempts made all their puts of the steps before this one, except as in
    /// `unfinished`.
    Step redo_below = before_all_steps;
    std::vector<Progress> unfinished;
    /// The lowest step that it may put in this job. Behind `position` while it repeats puts.
    Step last = before_all_steps;
    bool has_closed = false;  ///< `last` follows a step that `stage.step` has closed.
    /// The first put that was refused. A restart must not take it for a repeat.
    std::optional<Progress> refused;
    /// Hashes of the boxes of the first puts that `made` counts; `old_boxes` has those of earlier
    /// attempts, for one step. With these, a restart may repeat its puts in another order.
    std::vector<std::uint64_t> boxes;
    std::vector<std::uint64_t> old_boxes;
    Step old_boxes_step = before_all_steps;
    /// It has released input since its last put, so a restart will not come back to this step.
    bool is_done_with_step = false;
    /// After `go_back`: how far it had come, and the puts that were cut short.
    Progress farthest;
    std::vector<Progress> cut_short;
    HETSTAGE_FIELDS(life, position, base, reach, made, redo_below, unfinished, last, has_closed,
                    refused, boxes, old_boxes, old_boxes_step, is_done_with_step, farthest,
                    cut_short)
  };

  struct Rank {
    Cursor cursor;
    /// Its position when it last had no open put. This is journaled, as open puts will be sent
    /// again.
    Progress committed;
    std::int64_t open_puts = 0;

    /// How many puts of this step would repeat those of earlier attempts.
    std::int64_t repeats_left(Step step) const;
    /// Whether this put is a repeat, for a step that earlier attempts left unfinished.
    bool repeats(Step step, const Box& box) const;
    /// Whether earlier attempts put one box of the step over and over, as a state to overwrite.
    bool overwrites(Step step) const;
  };

  static constexpr std::int64_t all_puts = max_extent;

  State state;

  void add_writer(const std::string& task, int rank);
  /// Null unless it is live.
  const Rank* find(const ClientId& client) const;
  /// The rank moves to the step. Unless it `may_go_back`, that is only forward.
  void begin_put(const ClientId& client, Step step, bool may_go_back);
  /// Counts a put of the rank's current step, if `counts`, and returns how many it had made before.
  /// `uncount_put` undoes that.
  std::int64_t count_put(const ClientId& client, Step step, const Box& box, bool counts);
  void uncount_put(const ClientId& client, Step step, const Box& box);
  /// The rank has released a step that it has read.
  void note_input_released(const ClientId& client);
  /// Records that nothing of the step is left from earlier attempts, so no put of it is a repeat.
  void reopen(Step step);
  /// A put that was sent again has been taken for a repeat. It may be counted already, so it does
  /// not add to `made`, but it uses up one of the expected repeats.
  void spend_repeat(const ClientId& client, Step step);
  /// Moves the rank back to a put that was cut short, although it may have sent later ones.
  void go_back(const ClientId& client, Progress point);
  void note_refusal(const ClientId& client, Progress point);
  /// Only a persistent service needs this.
  void end_put(const ClientId& client);
  /// The rank moves past the step, as in `begin_put`.
  void close(const ClientId& client, Step step, bool may_go_back);
  /// Forward or back.
  void move(const ClientId& client, Step step);

  /// The rank puts no more; `failure` says why, if it failed. Returns false if no reader can be
  /// affected, as when it was one of many and not the slowest.
  bool retire(const std::string& task, int rank, const std::string& failure = {});
  bool finish(const ClientId& client);
  /// A put of this step was cut short. A rank that retires with a failure replaces this text.
  void lose(Step step, const std::string& failure);

  /// Moves all ranks of the task past all that any has put.
  void close_iteration(const std::string& task);
  /// The first step that some rank of the task has neither moved past nor finished.
  Step unfinished(const std::string& task) const;
  /// After `rewind`: the highest step that any attempt of the task has begun.
  Step farthest(const std::string& task) const;
  /// Whether every rank of the task has moved past the step, or is done with it.
  bool is_done_with(const std::string& task, Step step) const;
  /// For a restart: revives all ranks of the task. They must put the `discarded` steps (sorted)
  /// again, and their other puts will be repeats.
  void rewind(const std::string& task, const std::vector<Step>& discarded, bool has_failed);

  /// Drops what is known of a task that has ended and cannot return.
  void forget(const std::string& task) { remove_task(task); }

  std::optional<Cursor> cursor(const std::string& task, int rank) const;
  void restore(const std::string& task, int rank, const Cursor& cursor);

  bool knows(const std::string& task) const { return tasks_.contains(task); }

  /// The low watermark: no rank will put an earlier step.
  Step floor() const { return watermark_.lowest(); }
  /// The same, ignoring ranks that have put nothing yet.
  Step floor_of_active_ranks() const { return watermark_.lowest(0); }
  std::pair<Step, Step> floors() const { return {floor(), floor_of_active_ranks()}; }

  /// The watermark in `other` of this variable's writers that have put either of the two.
  /// `before_all_steps` if there are none, or if one has not put `other`.
  Step floor_in(const Writers& other) const;

  /// Whether some rank that has not moved past the step meets a condition on its task and number.
  template <class Condition>
  bool any_at_or_before(Step step, const Condition& condition) const {
    for (const auto& [task, members] : tasks_) {
      for (const auto& [number, rank] : members.live) {
        if (rank.cursor.position <= step && condition(task, number)) return true;
      }
    }
    return false;
  }

  /// Whether some task has put nothing yet, on any rank.
  bool has_idle_task() const;
  bool any_live() const { return watermark_.ranks() > 0; }
  /// Whether there have been writers, and none is left.
  bool ended() const { return state.any && !any_live(); }
  bool finished_by_hand() const { return ended() && state.by_hand; }
  bool only(const ClientId& client) const { return watermark_.ranks() == 1 && find(client); }
  /// The tasks that have a live rank.
  std::set<std::string> tasks() const;
  bool has_one_task() const;

  /// The failure that may have cost `step` a block, if any.
  const Failure* failure(Step step) const {
    return state.failure && state.failure->from <= step ? &*state.failure : nullptr;
  }

  void check_invariants() const;

  /// Names a rank that has not moved past `step`, if there is one.
  std::string describe_slow_rank(Step step) const;

 private:
  struct TaskRanks {
    ByRank<Rank> live;
    ByRank<Cursor> gone;
    int active = 0;  ///< The live ranks that have put something.
  };

  void move(const std::string& task, Rank& rank, Step step);
  /// Takes a rank out of `live` and out of the watermark. None if it is not live.
  std::optional<Cursor> remove_live(TaskRanks& members, int rank);
  /// Returns the cursors of all its ranks, live or not.
  ByRank<Cursor> remove_task(const std::string& task);
  Rank* find_live(const ClientId& client) { return const_cast<Rank*>(find(client)); }

  std::map<std::string, TaskRanks> tasks_;
  StepWatermark watermark_;

  Step redo_below_ = before_all_steps;  ///< The highest of any rank.
};

}  // namespace hetstage::server
