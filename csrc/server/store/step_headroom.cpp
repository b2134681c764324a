#include "server/store/step_headroom.hpp"

#include "base/invariant.hpp"

namespace hetstage::server {

void StepHeadroom::begin_step(StepId id, const std::string& variable, Step step,
                              std::int64_t bytes) {
  if (!begun_.try_emplace(id, variable, step).second) return;
  Owed& owed = owed_[variable];
  owed.total += bytes - std::exchange(owed.steps[step], bytes);
}

void StepHeadroom::note_put(const std::string& variable, Step step, std::int64_t bytes) {
  const auto owed = owed_.find(variable);
  if (owed == owed_.end()) return;
  auto& [steps, total] = owed->second;
  const auto debt = steps.find(step);
  if (debt == steps.end()) return;
  total -= std::min(bytes, debt->second);
  if ((debt->second -= bytes) <= 0) steps.erase(debt);
  if (steps.empty()) owed_.erase(owed);
}

void StepHeadroom::forget(StepId id) {
  const auto entry = begun_.extract(id);
  if (entry) note_put(entry.mapped().first, entry.mapped().second, max_extent);
}

bool StepHeadroom::earlier_steps_need_more_than(std::int64_t bytes, const std::string& variable,
                                                Step step) const {
  const auto owed = owed_.find(variable);
  if (owed == owed_.end()) return bytes < 0;
  const auto& [steps, total] = owed->second;
  // From both ends, as a put is mostly of one of the oldest steps or of one of the newest.
  Sum at_least = 0, at_most = total;
  auto oldest = steps.begin();
  auto newest = steps.rbegin();
  for (; at_least <= bytes && bytes < at_most; ++oldest, ++newest) {
    if (oldest->first >= step) return false;
    if (newest->first < step) return true;
    at_least += oldest->second;
    at_most -= newest->second;
  }
  return at_least > bytes;
}

void StepHeadroom::check_invariants() const {
  for (const auto& [variable, owed] : owed_) {
    Sum total = 0;
    for (const auto& [step, bytes] : owed.steps) total += bytes;
    HETSTAGE_INVARIANT(total == owed.total && total > 0);
  }
}

}  // namespace hetstage::server
