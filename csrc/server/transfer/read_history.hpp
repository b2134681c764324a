#pragma once

#include <set>

#include "server/core/ids.hpp"

namespace hetstage::server {

/// What one reader has asked of one variable in its latest steps, and so what to prefetch for it.
///
/// A read is *steady* once it has been made in two steps in a row. That number doubles after each
/// wrong guess, unless many right ones came before it, so an erratic reader wastes ever less.
class ReadHistory {
 public:
  /// Of one step. Further ones are not remembered.
  static constexpr std::size_t max_reads = 64;
  /// No more steps are prefetched until the reader gets to one of them.
  static constexpr std::size_t max_steps_ahead = 8;

  struct Read {
    std::vector<Hyperslab> windows;  ///< None for the whole array, whose shape may change.
    Arrangement wanted;
    Policy policy = Policy::rad;
    wire::ElementType type;

    bool operator==(const Read& other) const;
  };

  void note(StepId step, Read read);

  /// The reads to prefetch of this step.
  std::vector<const Read*> guesses(StepId step) const;
  /// Returns whether this is the step's first prefetch.
  bool note_prefetch(StepId step) { return unread_.insert(step).second; }
  void note_freed(StepId step);

 private:
  static constexpr std::int64_t least_streak = 2;
  static constexpr std::int64_t hits_to_forgive = 16;

  struct Entry {
    Read read;
    std::int64_t streak = 0;  ///< In how many of the reader's steps in a row it has been made.
    StepId last_step = 0;
  };

  bool is_steady(const Entry& entry) const { return entry.streak >= steady_streak_; }
  void begin_step(StepId step);
  void back_off();

  std::vector<Entry> entries_;
  StepId step_ = 0;          ///< The newest that it has read.
  std::set<StepId> unread_;  ///< Prefetched, and neither read nor freed.
  std::int64_t steady_streak_ = least_streak;
  std::int64_t hits_ = 0;  ///< Prefetched steps that it has read since the last wrong guess.
};

}  // namespace hetstage::server
