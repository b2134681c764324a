#pragma once

#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// Step numbers, as runs with a constant stride, so that a regular stream of any length takes one
/// run. Past `max_runs`, the lowest are forgotten.
struct StepSet {
  static constexpr std::size_t max_runs = 64;

  struct Run {
    Step first = 0;
    Step last = 0;
    Step stride = 1;
    HETSTAGE_FIELDS(first, last, stride)
  };

  std::vector<Run> runs;                 ///< In order. Their spans are disjoint.
  Step forgotten_to = before_all_steps;  ///< Nothing is known of the steps up to this one.
  HETSTAGE_FIELDS(runs, forgotten_to)

  /// Returns false if it is, or may have been, a member already.
  bool insert(Step step);
  /// Takes a moment for each of its steps that is not above all members.
  void insert(Run run);
  void forget_through(Step step);
  /// The lowest known member from `step` on, or `after_all_steps`.
  Step first_from(Step step) const;
  bool contains(Step step) const { return first_from(step) == step; }
  bool may_contain(Step step) const { return step <= forgotten_to || contains(step); }

  /// Checks a set that was loaded from a journal.
  bool is_valid() const;

 private:
  /// Joins neighbouring runs, and forgets the lowest if there are too many.
  void compact();
};

}  // namespace hetstage::server
