#pragma once

#include <set>

#include "server/core/containers.hpp"
#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// The ranks that may still put blocks of one variable, and the step that each has come to.
class Writers {
 public:
  struct Failure {
    Step from = 0;  ///< The first step that may lack the failed rank's blocks.
    std::string text;
    bool final = false;
    HETSTAGE_FIELDS(from, text, final)
  };

  /// What is stored of them all.
  struct State {
    bool any = false;
    bool by_hand = false;
    std::optional<Failure> failure;
    HETSTAGE_FIELDS(any, by_hand, failure)
  };

  /// How many puts of a step earlier attempts have left in staging.
  struct Progress {
    Step step = before_all_steps;
    std::int64_t puts = 0;
    HETSTAGE_FIELDS(step, puts)
    auto operator<=>(const Progress&) const = default;
  };

  /// What is stored of one rank.
  struct Cursor {
    enum class Life : std::uint8_t { live, done, failed };

    Life life = Life::live;
    Step position = before_all_steps;
    Step base = before_all_steps;   ///< Earlier steps are those of earlier iterations.
    Step reach = before_all_steps;  ///< The last step that it has ever put.
    std::int64_t made = 0;          ///< Its puts of the step at `position`, in this attempt.
    /// Earlier attempts have made all their puts of the steps before this one, but for
    /// `unfinished`.
    Step redo_below = before_all_steps;
    std::vector<Progress> unfinished;
    /// It may put no earlier step in this job. This is behind the position while it repeats puts.
    Step last = before_all_steps;
    bool has_closed = false;  ///< `last` follows a step that `stage.step` has closed.
    /// The first put that has been refused. A restart must not take it for a repeat.
    std::optional<Progress> refused;
    /// Hashes of the boxes of the first puts that `made` counts, and the same of earlier attempts
    /// for one step. With these, a restart may make its puts in another order.
    std::vector<std::uint64_t> boxes;
    std::vector<std::uint64_t> old_boxes;
    Step old_boxes_step = before_all_steps;
    /// Since its last put it has moved on in a variable that it reads, so it will not come back.
    bool is_done_with_step = false;
    /// If it has gone back for puts that were cut short: how far it had come, and those puts.
    Progress farthest;
    std::vector<Progress> cut_short;
    HETSTAGE_FIELDS(life, position, base, reach, made, redo_below, unfinished, last, has_closed,
                    refused, boxes, old_boxes, old_boxes_step, is_done_with_step, farthest,
                    cut_short)
  };

  struct Rank {
    Cursor cursor;
    /// The position when it last had no put under way. No put that is sent again precedes it.
    Progress settled;
    std::int64_t open_puts = 0;

    /// How many puts of this step would repeat those of earlier attempts.
    std::int64_t repeats_left(Step step) const;
    /// Whether this is one of those, if they have not made all.
    bool repeats(Step step, const Box& box) const;
    /// Whether they have put one box of the step over and over, as its latest state.
    bool overwrites(Step step) const;
  };

  static constexpr std::int64_t all_puts = max_extent;

  State state;

  void add_writer(const std::string& task, int rank);
  /// Null unless it is live.
  const Rank* find(const ClientId& client) const;
  /// The rank moves to the step. Unless it `may_go_back`, that is only forward.
  void begin_put(const ClientId& client, Step step, bool may_go_back);
  /// The rank has made a put of the step that it is at, or has not after all. The first returns how
  /// many it had made before, and counts this one only if `counts`.
  std::int64_t count_put(const ClientId& client, Step step, const Box& box, bool counts);
  void uncount_put(const ClientId& client, Step step, const Box& box);
  /// The rank has released a step that it has read.
  void note_input_released(const ClientId& client);
  /// No earlier attempt of any rank has left a put of this step.
  void reopen(Step step);
  /// A put that is sent again has been taken for a repeat. It may have been counted already, so it
  /// must not add to the puts that are made, and yet no further put may be taken for it.
  void spend_repeat(const ClientId& client, Step step);
  /// The rank has made only the puts before this point, though it may have sent later ones.
  void go_back(const ClientId& client, Progress point);
  void note_refusal(const ClientId& client, Progress point);
  /// Only a persistent service needs this.
  void end_put(const ClientId& client);
  /// The rank moves past the step, as in `begin_put`.
  void close(const ClientId& client, Step step, bool may_go_back);
  /// Forward or back.
  void move(const ClientId& client, Step step);

  /// The rank puts no more. `failure` says why, if that is not by its own choice. Returns
  /// false if readers cannot tell, as the rank was one of many and they had not been waiting for
  /// it.
  bool retire(const std::string& task, int rank, const std::string& failure = {});
  bool finish(const ClientId& client);
  /// A put of this step has been cut short. `failure` stands until a rank retires with its own.
  void lose(Step step, const std::string& failure);

  /// Moves all ranks of the task past all that any has put.
  void close_iteration(const std::string& task);
  /// The first step that some rank of the task has neither moved past nor finished.
  Step unfinished(const std::string& task) const;
  /// Whether every rank of the task has moved past the step, or is done with it.
  bool is_done_with(const std::string& task, Step step) const;
  /// Brings all ranks of the task back. They have to put the `discarded` steps, which are sorted,
  /// again, and their other puts will be repeats.
  void rewind(const std::string& task, const std::vector<Step>& discarded, bool has_failed);

  /// Drops what is known of a task that has ended and cannot return.
  void forget(const std::string& task);

  std::optional<Cursor> cursor(const std::string& task, int rank) const;
  void restore(const std::string& task, int rank, const Cursor& cursor);

  bool knows(const std::string& task) const { return tasks_.contains(task); }

  /// No rank will put a step below this one.
  Step floor() const { return watermark_.lowest(); }
  /// The same, were it not for ranks that have put nothing so far.
  Step floor_of_active_ranks() const { return watermark_.lowest(0); }
  std::pair<Step, Step> floors() const { return {floor(), floor_of_active_ranks()}; }

  /// Where the slowest of the ranks that have put either variable stands in the other. Before all
  /// steps if there is no such rank, or if one has not put the other.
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

  /// Whether no rank of some task has put anything yet.
  bool has_idle_task() const;
  bool any_live() const { return ranks_ > 0; }
  /// Whether there have been writers, and none is left.
  bool ended() const { return state.any && ranks_ == 0; }
  bool finished_by_hand() const { return ended() && state.by_hand; }
  bool only(const ClientId& client) const { return ranks_ == 1 && find(client); }
  /// Those with a live rank.
  std::set<std::string> tasks() const;
  bool has_one_task() const;

  /// The failure that `step` may have suffered from, if any.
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
  };

  void move(Rank& rank, Step step);
  Rank* find_live(const ClientId& client) { return const_cast<Rank*>(find(client)); }

  std::map<std::string, TaskRanks> tasks_;
  StepWatermark watermark_;
  int ranks_ = 0;
  Step redo_below_ = before_all_steps;  ///< The highest of any rank.
};

}  // namespace hetstage::server
