#pragma once

#include "server/flow/steps/step_watermark.hpp"

namespace hetstage::server {

/// Steps for which a put began, but that have no block.
struct EmptySteps {
  /// Their writers cancelled the puts. Only the newest are remembered.
  std::vector<Step> withdrawn;
  /// Their puts were lost with a failed job. Readers must not skip them as gaps.
  std::vector<Step> lost;
  HETSTAGE_FIELDS(withdrawn, lost)

  bool contains(Step step) const {
    return std::ranges::binary_search(withdrawn, step) || std::ranges::binary_search(lost, step);
  }
  /// The first lost step from `step` on, or `after_all_steps`.
  Step first_lost(Step step) const {
    const auto found = std::ranges::lower_bound(lost, step);
    return found == lost.end() ? after_all_steps : *found;
  }

  void withdraw(Step step) {
    constexpr std::size_t max_withdrawn = 64;
    insert(withdrawn, step);
    if (withdrawn.size() > max_withdrawn) withdrawn.erase(withdrawn.begin());
  }
  void lose(Step step) { insert(lost, step); }
  /// The step has a block again, or needs none.
  void fill(Step step) {
    for (auto* steps : {&withdrawn, &lost}) {
      const auto found = std::ranges::equal_range(*steps, step);
      steps->erase(found.begin(), found.end());
    }
  }

 private:
  static void insert(std::vector<Step>& steps, Step step) {
    const auto place = std::ranges::lower_bound(steps, step);
    if (place == steps.end() || *place != step) steps.insert(place, step);
  }
};

}  // namespace hetstage::server
