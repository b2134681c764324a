#include "server/flow/steps/step_set.hpp"

#include <utility>

namespace hetstage::server {
namespace {

/// Extends `low` by `high`, if they make one run.
bool join_runs(StepSet::Run& low, const StepSet::Run& high) {
  const Step gap = high.first - low.last;
  const auto fits = [&](const StepSet::Run& run) {
    return run.first == run.last || run.stride == gap;
  };
  if (!fits(low) || !fits(high)) return false;
  low = {low.first, high.last, gap};
  return true;
}

}  // namespace

bool StepSet::insert(Step step) {
  if (may_contain(step)) return false;
  auto next = std::ranges::lower_bound(runs, step, {}, &Run::last);
  if (next != runs.end() && next->first < step) {
    const Step above = first_from(step);
    const Run lower{std::exchange(next->first, above), above - next->stride, next->stride};
    next = runs.insert(next, lower) + 1;
  }
  runs.insert(next, {step, step});
  compact();
  return true;
}

void StepSet::insert(Run run) {
  for (; run.first <= run.last && run.first <= (runs.empty() ? forgotten_to : runs.back().last);
       run.first += run.stride) {
    insert(run.first);
  }
  if (run.first > run.last) return;
  runs.push_back(run);
  compact();
}

void StepSet::compact() {
  auto last = runs.begin();
  for (auto run = last + 1; run != runs.end(); ++run) {
    if (!join_runs(*last, *run)) *++last = *run;
  }
  runs.erase(last + 1, runs.end());
  for (; runs.size() > max_runs; runs.erase(runs.begin())) forgotten_to = runs.front().last;
}

void StepSet::forget_through(Step step) {
  if (step <= forgotten_to) return;
  std::erase_if(runs, [&](const Run& run) { return run.last <= step; });
  if (!runs.empty()) runs.front().first = first_from(step + 1);
  forgotten_to = step;
}

Step StepSet::first_from(Step step) const {
  const auto run = std::ranges::lower_bound(runs, step, {}, &Run::last);
  if (run == runs.end()) return after_all_steps;
  if (step <= run->first) return run->first;
  return run->last - (run->last - step) / run->stride * run->stride;
}

bool StepSet::is_valid() const {
  Step previous = forgotten_to;
  return std::ranges::all_of(runs, [&](const Run& run) {
    return run.first > std::exchange(previous, run.last) && run.last >= run.first &&
           run.stride > 0 && (run.last - run.first) % run.stride == 0;
  });
}

}  // namespace hetstage::server
