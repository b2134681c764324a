#pragma once

#include <functional>
#include <set>

#include "server/by_ticket.hpp"
#include "server/flow/census.hpp"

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

  /// What is stored of one rank.
  struct Mark {
    enum class Life : std::uint8_t { live, done, failed };

    Life life = Life::live;
    Step position = before_all_steps;
    Step base = before_all_steps;   ///< Earlier steps are those of earlier iterations.
    Step reach = before_all_steps;  ///< The last step that it has ever put.
    HETSTAGE_FIELDS(life, position, base, reach)
  };

  struct Rank {
    Mark mark;
    /// Of its last put in this job. It is behind the position while a restart repeats its puts.
    Step last = before_all_steps;
    /// The position when it last had no put under way. No put that is sent again precedes it.
    Step settled = before_all_steps;
    std::int64_t open_puts = 0;
  };

  State state;

  void enlist(const std::string& task, int rank);
  /// Null unless it is live.
  const Rank* find(const Who& who) const;
  /// Unless the put `is_new`, the rank stays where it is.
  void begin_put(const Who& who, Step step, bool is_new);
  /// Only a persistent service needs this.
  void end_put(const Who& who);
  /// Forward or back.
  void move(const Who& who, Step step);

  /// The rank puts no more. `failure` says why, if that is not by its own choice. Returns
  /// false if readers cannot tell, as the rank was one of many and they had not been waiting for
  /// it.
  bool retire(const std::string& task, int rank, const std::string& failure = {});
  bool finish(const Who& who);
  /// A put of this step has been cut short. `failure` stands until a rank retires with its own.
  void lose(Step step, const std::string& failure);

  /// Moves all ranks of the task past all that any has put.
  void close_iteration(const std::string& task);
  /// The first step that some rank of the task has neither moved past nor finished.
  Step unfinished(const std::string& task) const;
  /// Brings all ranks of the task back, each at `resume(its position)`.
  void rewind(const std::string& task, const std::function<Step(Step)>& resume);

  /// Drops what is known of a task that has ended and cannot return.
  void forget(const std::string& task) { crews_.erase(task); }

  std::optional<Mark> mark(const std::string& task, int rank) const;
  void restore(const std::string& task, int rank, const Mark& mark);

  bool knows(const std::string& task) const { return crews_.contains(task); }

  /// No rank will put a step below this one.
  Step floor() const { return census_.lowest(); }
  /// The same, were it not for ranks that have put nothing so far.
  Step speaking_floor() const { return census_.lowest(0); }
  std::pair<Step, Step> floors() const { return {floor(), speaking_floor()}; }

  /// Whether no rank of some task has put anything yet.
  bool has_silent_task() const;
  bool any_live() const { return ranks_ > 0; }
  /// Whether there have been writers, and none is left.
  bool ended() const { return state.any && ranks_ == 0; }
  bool finished_by_hand() const { return ended() && state.by_hand; }
  bool only(const Who& who) const { return ranks_ == 1 && find(who); }
  /// Those with a live rank.
  std::set<std::string> tasks() const;
  bool has_one_task() const;

  /// The failure that `step` may have suffered from, if any.
  const Failure* failure(Step step) const {
    return state.failure && state.failure->from <= step ? &*state.failure : nullptr;
  }

  /// Names a rank that has not moved past `step`, if there is one.
  std::string laggard(Step step) const;

 private:
  struct Crew {
    ByRank<Rank> live;
    ByRank<Mark> gone;
  };

  void move(Rank& rank, Step step);

  std::map<std::string, Crew> crews_;
  Census census_;
  int ranks_ = 0;
};

}  // namespace hetstage::server
