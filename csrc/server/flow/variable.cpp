#include "server/flow/variable.hpp"

#include "wire/text.hpp"

namespace hetstage::server {
namespace {

/// How many deleted steps are remembered, so that a get of one raises instead of waiting.
constexpr std::size_t max_tombstones = 4096;

Dims farther(Dims a, const Dims& b) {
  for (std::size_t axis = 0; axis < a.size(); ++axis) a[axis] = std::max(a[axis], b[axis]);
  return a;
}

}  // namespace

Variable::Variable(const State& state, Policy policy, Mailbox& mail, Changes& changes)
    : id(state.id),
      run(state.run),
      label(state.label),
      name(qualified(run, label)),
      policy(state.policy.value_or(policy)),
      plan(state.plan),
      external(state.external),
      mail_(mail),
      changes_(changes),
      trimmed_(state.trimmed),
      ever_put_(state.ever_put),
      totals_{.steps_complete = state.steps_complete,
              .latest_step = state.latest_step,
              .bytes_put = state.bytes_put} {
  writers.state = state.writers;
}

Variable::State Variable::state() const {
  return {id,
          run,
          label,
          plan ? plan->policy : std::nullopt,
          plan,
          external,
          writers.state,
          trimmed_,
          ever_put_,
          totals_.steps_complete,
          totals_.latest_step,
          totals_.bytes_put};
}

wire::VariableStatus Variable::status(bool details) const {
  auto status = totals_;
  status.run = run;
  if (!steps.empty()) {
    const StepState& last = steps.rbegin()->second;
    status.type = last.type.text;
    status.shape = last.shape.value_or(last.reach);
  }
  for (auto next = steps.begin(); details && next != steps.end(); ++next) {
    status.bytes_held += next->second.covered * next->second.type.size_bytes;
    if (next->second.complete) status.steps.push_back(next->first);
  }
  status.steps_held = std::ssize(steps);
  for (const auto& [task, reader] : readers) {
    if (!reader.declared()) continue;
    const Step reached = std::min(reader.reached(), reader.frontier());
    status.readers.push_back(
        {task, reached < 0 ? std::nullopt : std::optional(reached), reader.skipped});
  }
  return status;
}

StepState* Variable::find(Step step) {
  const auto found = steps.find(step);
  return found == steps.end() ? nullptr : &found->second;
}

Reader* Variable::reader(const std::string& task) {
  const auto found = readers.find(task);
  return found == readers.end() ? nullptr : &found->second;
}

bool Variable::closed(Step step) const {
  const auto state = steps.find(step);
  return writers.floor() > step && (state == steps.end() || state->second.open_puts == 0);
}

bool Variable::needed(Step step) const {
  if (kept() || (plan->readers.empty() && step > trimmed_)) return true;
  return std::ranges::any_of(readers, [&](const auto& entry) { return entry.second.holds(step); });
}

bool Variable::queue_full(const Reader& reader) const {
  if (std::ssize(steps) < reader.plan().queue) return false;
  std::int64_t backlog = 0;
  for (auto next = steps.upper_bound(reader.reached()); next != steps.end(); ++next) {
    if (next->second.admitted && reader.wants(next->first) && ++backlog >= reader.plan().queue) {
      return true;
    }
  }
  return false;
}

Prospect Variable::first_complete(Step from, const Reader& reader, bool writing_over) const {
  using Kind = Prospect::Kind;
  Prospect prospect{.step = reader.round_up(from)};
  for (auto next = steps.lower_bound(from); next != steps.end(); ++next) {
    const auto& [step, state] = *next;
    if (!reader.wants(step)) continue;
    // Programs that know nothing of each other have no common order of steps to wait for.
    if (step > prospect.step && !writing_over && (plan || writers.has_one_task())) {
      if (writers.speaking_floor() < step) return prospect;
      if (plan && plan->pooled && writers.has_silent_task()) return prospect;
      if (writers.floor() < step && !silence_accepted) {
        prospect.kind = Kind::silent;
        return prospect;
      }
    }
    prospect.step = step;
    if (state.complete) {
      prospect.kind = Kind::ready;
      return prospect;
    }
    if (!closed(step) && (!writing_over || state.open_puts > 0)) return prospect;
    if (writers.failure(step)) break;
    prospect.incomplete = step;
    prospect.step = reader.round_up(step + 1);
  }
  if (writing_over || writers.ended()) prospect.kind = Kind::ended;
  return prospect;
}

void Variable::check(const wire::StepHeader& header, const Dims& corner) const {
  const auto found = steps.find(header.step);
  if (found == steps.end()) return;
  const StepState& state = found->second;
  const auto refuse = [](const auto&... cause) {
    throw Error(ErrorCode::invalid, text(cause..., ". Make all blocks of a step agree, or use ",
                                         "another step, or delete this one first."));
  };
  if (header.type != state.type) {
    refuse("the step has dtype ", state.type.text, ", not ", header.type.text);
  }
  if (header.shape && state.shape && header.shape != state.shape) {
    refuse("the step has shape ", to_string(*state.shape), ", not ", to_string(*header.shape));
  }
  if (corner.size() != state.reach.size()) {
    refuse("the step has ", state.reach.size(), " dimensions, not ", corner.size());
  }
  if (header.shape.has_value() != state.shape.has_value()) {
    refuse("some blocks of the step give its shape and others do not");
  }
  if (!fits(farther(state.reach, corner), state.type.size_bytes)) {
    refuse("the blocks span more than 2**60 bytes");
  }
}

StepState& Variable::open(const wire::StepHeader& header, std::size_t ndim, StepId new_id,
                          std::uint32_t writer) {
  const auto [found, created] = steps.try_emplace(header.step);
  StepState& state = found->second;
  if (created)
    state = {.id = new_id, .type = header.type, .shape = header.shape, .reach = Dims(ndim)};
  ++state.open_puts;
  if (std::ranges::count(state.writers, writer) == 0) {
    state.writers.push_back(writer);
    changes_.step(*this, header.step);
  }
  return state;
}

void Variable::withdraw(Step step) {
  StepState& state = steps.at(step);
  if (--state.open_puts == 0 && !state.has_blocks) free(step);
}

void Variable::commit(Step step, const Indexed& block, const Dims* corner) {
  StepState& state = steps.at(step);
  --state.open_puts;
  totals_.bytes_put += block.elements * state.type.size_bytes;
  const auto tombstone = std::ranges::equal_range(deleted_, step);
  deleted_.erase(tombstone.begin(), tombstone.end());
  absorb(state, corner, block.elements > 0);
  state.cut_short = false;
  state.covered += block.fresh;
  if (!block.attrs.empty()) {
    std::erase(state.attrs, block.attrs);
    state.attrs.push_back(block.attrs);
  }
  review(step, state);
}

bool Variable::recount(Step step, const Tally& found) {
  StepState& state = steps.at(step);
  state.admitted = true;
  state.covered = found.fresh;
  if (found.fresh > 0) absorb(state, state.shape ? nullptr : &found.reach, true);
  for (const auto& attrs : found.attrs) {
    if (std::ranges::count(state.attrs, attrs) == 0) state.attrs.push_back(attrs);
  }
  if (state.complete && state.shape && state.covered != product(*state.shape)) return false;
  state.has_blocks ? review(step, state) : free(step);
  return true;
}

void Variable::absorb(StepState& state, const Dims* corner, bool has_elements) {
  state.has_blocks = ever_put_ = true;
  // Empty blocks give the shape only for want of others.
  if (corner && has_elements && !state.has_elements) state.reach = *corner;
  if (corner && (has_elements || !state.has_elements)) state.reach = farther(state.reach, *corner);
  state.has_elements = state.has_elements || has_elements;
}

void Variable::review(Step step, StepState& state) {
  changes_.step(*this, step);
  if (state.complete) return;
  if (!state.shape) {
    if (!state.cut_short) unshaped_.insert(step);
  } else if (state.discards == 0 && state.covered == product(*state.shape)) {
    complete(step, state);
  }
}

void Variable::rewind_writer(const std::string& task, std::uint32_t number) {
  Step first_discarded = after_all_steps;
  for (auto next = steps.lower_bound(writers.unfinished(task)); next != steps.end();) {
    auto& [step, state] = *next++;
    if (state.complete || std::ranges::count(state.writers, number) == 0) continue;
    first_discarded = std::min(first_discarded, step);
    if (state.writers.size() == 1) {
      free(step);
      continue;
    }
    for (const NodeId node : mail_.group.stores) {
      mail_.send(node, Discard{id, step, state.id, number});
      ++state.discards;
      ++state.open_puts;
    }
  }
  // Readers may be halfway through a stream's complete step, so that must not change any more.
  const bool is_stream = !kept() && !plan->readers.empty();
  writers.rewind(task, [&](Step position) {
    const StepState* state = find(position);
    return std::min(position + (is_stream && state && state->complete), first_discarded);
  });
}

void Variable::uncover(const Uncovered& answer) {
  StepState* state = find(answer.order.step);
  if (!state || state->id != answer.order.step_id) return;
  state->covered -= answer.elements;
  --state->discards;
  if (state->has_blocks) review(answer.order.step, *state);
  withdraw(answer.order.step);
}

void Variable::unpin(Step step, StepId id) {
  StepState* state = find(step);
  if (state && state->id == id && --state->open_gets == 0) collect(step, step);
}

void Variable::begin_anew() {
  for (const Step step : std::exchange(unshaped_, {})) {
    steps.at(step).cut_short = true;
    changes_.step(*this, step);
  }
  writers.state = {};
  changes_.variable(*this);
}

void Variable::settle() {
  for (auto next = unshaped_.begin(); next != unshaped_.end() && *next < writers.floor();) {
    const Step step = *next++;
    if (!closed(step) || writers.failure(step)) continue;
    unshaped_.erase(step);
    complete(step, steps.at(step));
  }
  for (auto& [task, reader] : readers) {
    const bool sheds = reader.plan().latest || (reader.plan().drop && reader.running);
    if (reader.declared() && sheds) shed(reader, reader.plan().queue);
  }
  if (!kept() && plan->readers.empty()) trim();
}

void Variable::shed(Reader& reader, std::int64_t keep) {
  if (std::ssize(steps) <= keep) return;
  std::vector<Step> queued;
  for (auto next = steps.upper_bound(std::max(reader.reached(), reader.skipped_to()));
       next != steps.end(); ++next) {
    if (next->second.complete && reader.wants(next->first)) queued.push_back(next->first);
  }
  auto excess = std::ssize(queued) - keep;
  for (std::size_t oldest = 0; excess > 0 && oldest + 1 < queued.size(); ++oldest) {
    if (queued[oldest] <= reader.frontier()) continue;
    reader.skip(queued[oldest]);
    ++reader.skipped;
    --excess;
    collect(queued[oldest], queued[oldest]);
  }
}

void Variable::erase(std::optional<Step> only) {
  const Step last = only.value_or(after_all_steps);
  for (auto next = steps.lower_bound(only.value_or(0));
       next != steps.end() && next->first <= last;) {
    const auto& [step, state] = *next++;
    if (!state.admitted) continue;
    deleted_.insert(std::ranges::lower_bound(deleted_, step), step);
    if (deleted_.size() > max_tombstones) deleted_.erase(deleted_.begin());
    free(step);
  }
}

void Variable::complete(Step step, StepState& state) {
  state.complete = true;
  changes_.step(*this, step);
  ++totals_.steps_complete;
  totals_.latest_step = std::max(totals_.latest_step.value_or(step), step);
}

void Variable::pass_over(Reader& reader, Step old_frontier) {
  for (auto next = steps.upper_bound(old_frontier);
       next != steps.end() && next->first < reader.frontier(); ++next) {
    const Step step = next->first;
    reader.skipped += step > reader.skipped_to() && step == reader.round_up(step);
  }
  collect(old_frontier + 1, reader.frontier());
}

void Variable::trim() {
  if (std::ssize(steps) <= plan->queue) return;
  std::int64_t newer = 0;
  for (auto next = steps.rbegin(); next != steps.rend() && next->first > trimmed_; ++next) {
    const bool settled = next->second.complete || next->first < writers.speaking_floor();
    if (!settled || ++newer <= plan->queue) continue;
    trimmed_ = next->first;
    return collect(0, trimmed_);
  }
}

void Variable::collect(Step first, Step last) {
  if (kept()) return;
  for (auto next = steps.lower_bound(first); next != steps.end() && next->first <= last;) {
    const auto& [step, state] = *next++;
    if (state.open_gets == 0 && !needed(step)) free(step);
  }
}

void Variable::free(Step step) {
  changes_.freed(steps.at(step).id);
  mail_.to_all(FreeStep{steps.at(step).id});
  unshaped_.erase(step);
  steps.erase(step);
}

}  // namespace hetstage::server
