#include "server/flow/prospect.hpp"

namespace hetstage::server {
namespace {

using Kind = Prospect::Kind;

/// Why a reader cannot pass the gap before `step` yet, if it cannot.
std::optional<Kind> gap_obstacle(const Variable& variable, Step step) {
  const Writers& writers = variable.writers;
  // Programs that know nothing of each other have no common order of steps to wait for.
  if (!variable.plan && !writers.has_one_task()) return std::nullopt;
  if (writers.floor() >= step) return std::nullopt;
  if (writers.speaking_floor() < step || writers.has_silent_task()) return Kind::pending;
  return variable.silence_accepted ? std::nullopt : std::optional(Kind::silent);
}

}  // namespace

Prospect first_complete(const Variable& variable, const Reader& reader, Step from,
                        Outlook outlook) {
  Step first = reader.round_up(from);
  for (auto next = variable.first_wanted(reader, from); next != variable.steps.end();
       next = variable.first_wanted(reader, first)) {
    const auto& [step, state] = *next;
    if (step > first && !outlook.writing_over) {
      if (const auto obstacle = gap_obstacle(variable, step)) return {*obstacle, first};
    }
    if (state.complete) {
      const bool may_change = state.open_puts > 0 && state.given != StepState::Given::all;
      return {may_change && outlook.fixes_steps ? Kind::pending : Kind::ready, step};
    }
    const bool is_closed = variable.closed(step);
    if (!is_closed && (!outlook.writing_over || state.open_puts > 0)) return {Kind::pending, step};
    first = step;
    if (variable.writers.failure(step) || (!is_closed && variable.plan)) break;
    if (outlook.minds_holes && is_closed && !state.is_covered()) return {Kind::hole, step};
    first = reader.round_up(step + 1);
  }
  return {outlook.writing_over || variable.writers.ended() ? Kind::ended : Kind::pending, first};
}

Step first_possible(const Variable& variable, const Reader& reader, Step from) {
  const Writers& writers = variable.writers;
  if (!variable.plan || writers.ended()) return from;
  Step absent_below = std::max(writers.floor(), variable.presumed_absent);
  if (const auto& failure = writers.state.failure) {
    absent_below = std::min(absent_below, failure->from);
  }
  if (absent_below <= from) return from;
  const auto next = variable.first_wanted(reader, from);
  return next == variable.steps.end() ? absent_below : std::min(absent_below, next->first);
}

}  // namespace hetstage::server
