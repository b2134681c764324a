#include "server/flow/streams/next_step.hpp"

namespace hetstage::server {
namespace {

using Kind = StepForecast::Kind;

/// What keeps a reader from skipping the unwritten steps before `step`, if anything.
std::optional<Kind> gap_obstacle(const Variable& variable, Step step) {
  const Writers& writers = variable.writers;
  // Unrelated programs have no common order of steps to wait for.
  if (!variable.plan && !writers.has_one_task()) return std::nullopt;
  if (writers.floor() >= step) return std::nullopt;
  if (writers.floor_of_active_ranks() < step || writers.has_idle_task()) return Kind::pending;
  return variable.idle_ranks_accepted ? std::nullopt : std::optional(Kind::idle_ranks);
}

/// The first step from `from` on that the reader wants, and whose puts have gone with a failed job.
Step first_lost(const Variable& variable, const Reader& reader, Step from) {
  Step step = variable.empty_steps.first_lost(from);
  while (step < after_all_steps && !reader.wants(step)) {
    step = variable.empty_steps.first_lost(step + 1);
  }
  return step;
}

}  // namespace

StepForecast first_complete(const Variable& variable, const Reader& reader, Step from,
                            FollowOptions options) {
  Step first = reader.round_up(from);
  for (auto next = variable.first_wanted(reader, from);;
       next = variable.first_wanted(reader, first)) {
    const bool has_more = next != variable.steps.end();
    const Step lost = first_lost(variable, reader, first);
    if (lost < (has_more ? next->first : after_all_steps) && !variable.writers.failure(lost)) {
      const auto obstacle = gap_obstacle(variable, lost + 1);
      if (!obstacle) return {Kind::hole, lost};
      if (!options.writing_over) return {*obstacle, first};
    }
    if (!has_more) break;
    const auto& [step, state] = *next;
    if (step > first && !options.writing_over) {
      if (const auto obstacle = gap_obstacle(variable, step)) return {*obstacle, first};
    }
    if (state.complete) {
      const bool may_change = state.open_puts > 0 && state.given != StepState::Given::all;
      return {may_change && options.fixes_steps ? Kind::pending : Kind::ready, step};
    }
    const bool is_closed = variable.closed(step);
    if (!is_closed && (!options.writing_over || state.open_puts > 0)) return {Kind::pending, step};
    first = step;
    if (variable.writers.failure(step) || (!is_closed && variable.plan)) break;
    if (options.minds_holes && is_closed && !state.is_covered()) return {Kind::hole, step};
    first = reader.round_up(step + 1);
  }
  return {options.writing_over || variable.writers.ended() ? Kind::ended : Kind::pending, first};
}

Step first_possible(const Variable& variable, const Reader& reader, Step from) {
  const Writers& writers = variable.writers;
  if (!variable.plan || writers.ended()) return from;
  Step absent_below = std::max(writers.floor(), variable.presumed_absent);
  if (const auto& failure = writers.state.failure) {
    absent_below = std::min(absent_below, failure->from);
  }
  absent_below = std::min(absent_below, first_lost(variable, reader, from));
  if (absent_below <= from) return from;
  const auto next = variable.first_wanted(reader, from);
  return next == variable.steps.end() ? absent_below : std::min(absent_below, next->first);
}

}  // namespace hetstage::server
