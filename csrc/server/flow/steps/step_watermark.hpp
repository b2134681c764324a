#pragma once

#include <map>

#include "base/invariant.hpp"
#include "wire/plan.hpp"

namespace hetstage::server {

inline constexpr Step before_all_steps = -1;
inline constexpr Step after_all_steps = max_extent + 1;

/// Counts the ranks at each step, so that the slowest one's step is known without a scan.
class StepWatermark {
 public:
  void add(Step step) {
    ++counts_[step];
    ++ranks_;
  }
  void remove(Step step) {
    HETSTAGE_INVARIANT(at(step) > 0);
    if (--counts_.at(step) == 0) counts_.erase(step);
    --ranks_;
  }

  /// Moves one rank, whose place is `at`, forward to `step`.
  void advance(Step& at, Step step) {
    if (step <= at) return;
    remove(at);
    add(at = step);
  }

  int ranks() const { return ranks_; }
  const std::map<Step, int>& counts() const { return counts_; }
  int at(Step step) const {
    const auto found = counts_.find(step);
    return found == counts_.end() ? 0 : found->second;
  }

  /// The lowest step from `least` on at which a rank stands, or `after_all_steps`.
  Step lowest(Step least = before_all_steps) const {
    const auto found = counts_.lower_bound(least);
    return found == counts_.end() ? after_all_steps : found->first;
  }

 private:
  std::map<Step, int> counts_;
  int ranks_ = 0;
};

}  // namespace hetstage::server
