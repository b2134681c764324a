#include "server/flow/steps/variable.hpp"

#include <ranges>

#include "base/text.hpp"

namespace hetstage::server {
namespace {

/// How many deleted steps are remembered, so that a get of one raises instead of waiting.
constexpr std::size_t max_tombstones = 4096;
/// Past this many cancelled steps, one that is put again may be missing from the missed-step
/// counts.
constexpr std::size_t max_taken_back = 1024;

}  // namespace

Variable::Variable(const State& state, Policy policy, Mailbox& mail, JournalChanges& changes,
                   StepStorage& storage, const ById& all)
    : id(state.id),
      run(state.run),
      label(state.label),
      name(qualified(run, label)),
      policy(state.policy.value_or(policy)),
      plan(state.plan),
      external(state.external),
      released(id, mail, changes),
      put_steps(state.put_steps),
      empty_steps(state.empty_steps),
      was_read_to_the_end(state.was_read_to_the_end),
      passed_idle_ranks(state.passed_idle_ranks),
      presumed_absent(state.presumed_absent),
      lags(state.lags),
      mail_(mail),
      changes_(changes),
      storage_(storage),
      all_(all),
      trimmed_(state.trimmed),
      ever_put_(state.ever_put),
      totals_{.steps_complete = state.steps_complete,
              .latest_step = state.latest_step,
              .bytes_put = state.bytes_put} {
  writers.state = state.writers;
  released.forgotten_to = state.forgotten_to;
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
          totals_.bytes_put,
          put_steps,
          passed_idle_ranks,
          presumed_absent,
          lags,
          released.forgotten_to,
          empty_steps,
          was_read_to_the_end};
}

wire::VariableStatus Variable::status(bool details) const {
  auto status = totals_;
  status.run = run;
  if (!steps.empty()) {
    const StepState& last = steps.rbegin()->second;
    status.type = last.type.text;
    status.shape = last.is_local ? last.table->joined_shape().value_or(Dims{last.covered})
                                 : last.shape.value_or(last.reach);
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
        {task, reached < 0 ? std::nullopt : std::optional(reached), reader.skipped, reader.missed});
    if (details) status.readers.back().ranks = reader.plan().ranks;
  }
  return status;
}

StepState* Variable::find(Step step) {
  const auto found = steps.find(step);
  return found == steps.end() ? nullptr : &found->second;
}

StepState* Variable::find(Step step, StepId id) {
  StepState* state = find(step);
  return state && state->id == id ? state : nullptr;
}

std::map<Step, StepState>::const_iterator Variable::first_wanted(const Reader& reader,
                                                                 Step step) const {
  auto next = steps.lower_bound(reader.round_up(step));
  while (next != steps.end() && !reader.wants(next->first)) {
    next = steps.lower_bound(reader.round_up(next->first + 1));
  }
  return next;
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
  if (kept() || is_among_last(step)) return true;
  return std::ranges::any_of(readers, [&](const auto& entry) { return entry.second.holds(step); });
}

bool Variable::is_due_to_any(Step step) const {
  return std::ranges::any_of(readers | std::views::values, [&](const Reader& reader) {
    return reader.is_due(step) && !reader.follows_latest();
  });
}

bool Variable::has_only_latest_readers() const {
  return plan && !plan->readers.empty() && !is_due_to_any(0);
}

// An outside reader must not make the run's puts fail, and a writer may revise its own data.
bool Variable::is_fixed_by(const ClientId& client) const {
  if (!plan || client.outside || writers.only(client)) return false;
  const auto reader = readers.find(client.task);
  if (reader != readers.end() && reader->second.follows_latest()) return false;
  return (reader != readers.end() && reader->second.declared()) || !writers.knows(client.task);
}

const Reader::Queue& Variable::queue_of(Reader& reader) {
  auto& [from, queued] = reader.queue;
  const Step reached = reader.reached();
  queued.erase(queued.begin(), queued.upper_bound(reached));
  for (auto next = reached < from ? first_wanted(reader, reached + 1) : steps.end();
       next != steps.end() && next->first <= from; next = first_wanted(reader, next->first + 1)) {
    if (next->second.admitted) queued.insert(next->first);
  }
  from = reached;
  return reader.queue;
}

bool Variable::queue_full(Reader& reader) {
  return queue_rules::is_full(reader.plan(), std::ssize(steps)) &&
         queue_rules::is_full(reader.plan(), std::ssize(queue_of(reader).steps));
}

StepState* Variable::open(const wire::StepHeader& header, std::size_t ndim, StepId new_id,
                          std::uint32_t writer) {
  const Step step = header.step;
  StepState unneeded;
  StepState* state = find(step);
  const bool is_first = plan ? put_steps.insert(step) : !state;
  if (plan && !state && (is_first || empty_steps.contains(step))) writers.reopen(step);
  if (!state && needed(step)) {
    state = &(steps[step] = {new_id, header.type, header.shape, Dims(ndim)});
  }
  auto earlier = taken_back_.extract(step);
  if (earlier) (state ? *state : unneeded).accounted = std::move(earlier.mapped());
  for (auto& [task, reader] : readers) {
    if (!(is_first || earlier) || (kept() ? !reader.ended() : reader.holds(step))) continue;
    miss(step, state ? *state : unneeded, reader, reader.reason_to_miss(step));
  }
  if (!state) {
    empty_steps.fill(step);
    return nullptr;
  }
  ++state->open_puts;
  if (std::ranges::count(state->writers, writer) == 0) {
    state->writers.push_back(writer);
    update_charge(*state);
    changes_.step(*this, step);
  }
  return state;
}

void Variable::admit(Step step, StepState& state) {
  state.admitted = true;
  for (auto& [task, reader] : readers) {
    if (step > reader.queue.from && !reader.ended() && reader.wants(step)) {
      reader.queue.steps.insert(step);
    }
  }
}

void Variable::withdraw(Step step) {
  StepState& state = steps.at(step);
  HETSTAGE_INVARIANT(state.open_puts > 0);
  touched.extend({step, step});
  if (--state.open_puts > 0 || state.has_blocks) return;
  if (plan) empty_steps.withdraw(step);
  changes_.variable(*this);
  take_back(step);
}

void Variable::lose_put(Step step) {
  const StepState* state = find(step);
  if (plan && state && !state->has_blocks) empty_steps.lose(step);
}

void Variable::commit(Step step, const Box& box, std::int64_t new_elements,
                      const std::string& attrs) {
  StepState& state = steps.at(step);
  HETSTAGE_INVARIANT(state.open_puts > 0);
  --state.open_puts;
  const bool wakes_readers = !state.has_blocks || std::exchange(state.is_awaited, false) ||
                             (state.open_puts == 0 && (state.complete || closed(step)));
  if (wakes_readers) touched.extend({step, step});
  totals_.bytes_put += box.volume() * state.type.size_bytes;
  const auto tombstone = std::ranges::equal_range(deleted_, step);
  deleted_.erase(tombstone.begin(), tombstone.end());
  add_attrs(step, box, attrs);
  empty_steps.fill(step);
  state.cut_short = false;
  state.revision = 0;
  state.covered += new_elements;
  update_completion(step, state);
}

void Variable::add_attrs(Step step, const Box& box, const std::string& attrs) {
  StepState& state = steps.at(step);
  if (box.ndim() == state.reach.size()) extend_reach(state, box.hi, !box.empty());
  state.attrs.add(attrs, storage_.attrs);
  if (!attrs.empty()) update_charge(state);
  changes_.step(*this, step);
}

PutTable& Variable::table_of(StepState& state) {
  if (!state.table) state.table = std::make_shared<PutTable>(changes_, storage_.heap_bytes);
  return *state.table;
}

void Variable::give(Step step, StepState& state, const ClientId& client,
                    const std::vector<Hyperslab>& parts) {
  if (Reader* taker = reader(client.task);
      taker && taker->declared() && state.account(taker->task)) {
    changes_.step(*this, step);
  }
  if (state.given == StepState::Given::all || !is_fixed_by(client)) return;
  changes_.step(*this, step);
  if (state.complete) {
    state.given = StepState::Given::all;
    return state.given_parts.reset();
  }
  for (const Hyperslab& part : parts) state.give(part);
}

void Variable::miss(Step step, StepState& state, Reader& reader, Reader::Reason reason) {
  if (!reader.is_due(step) || !state.account(reader.task)) return;
  changes_.step(*this, step);
  if (!reader.plan().share.empty()) {
    const auto is_still_to_come = [&](const Reader& copy) {
      return queue_rules::are_sharing(reader.plan(), copy.plan()) &&
             !std::ranges::binary_search(state.accounted, copy.task);
    };
    if (std::ranges::any_of(readers | std::views::values, is_still_to_come)) return;
  }
  reader.count_miss(reason);
  changes_.rank(*this, reader.plan().task, 0);
}

bool Variable::recount(Step step, const BlockTotals& found) {
  StepState& state = steps.at(step);
  state.admitted = true;
  state.covered = found.new_elements;
  if (found.new_elements > 0) extend_reach(state, found.reach, true);
  for (const auto& attrs : found.attrs) {
    if (std::ranges::count(state.attrs, attrs) == 0) state.attrs.add(attrs, storage_.attrs);
  }
  update_charge(state);
  if (state.complete && state.shape && state.covered != product(*state.shape)) return false;
  if (state.has_blocks) update_completion(step, state);
  if (!state.has_blocks && state.open_puts == 0) take_back(step);
  return true;
}

void Variable::extend_reach(StepState& state, const Dims& corner, bool has_elements) {
  state.has_blocks = ever_put_ = true;
  // Empty blocks set the extent only if there are no others.
  if (!state.shape && has_elements && !state.has_elements) state.reach = corner;
  if (!state.shape && (has_elements || !state.has_elements)) {
    state.reach = farther(state.reach, corner);
  }
  state.has_elements = state.has_elements || has_elements;
}

void Variable::update_completion(Step step, StepState& state) {
  changes_.step(*this, step);
  if (state.complete) return;
  if (!state.is_covered() || state.cut_short) return void(unclosed_.erase(step));
  state.needs_closing() ? void(unclosed_.insert(step)) : complete(step, state);
}

void Variable::rewind_writer(const std::string& task, std::uint32_t number) {
  std::vector<Step> discarded;
  for (auto next = steps.lower_bound(writers.unfinished(task)); next != steps.end();) {
    auto& [step, state] = *next++;
    // What a reader has been given must stay, or the next attempt could change it unnoticed.
    if (state.complete || state.given_parts) continue;
    if (std::ranges::count(state.writers, number) == 0) continue;
    if (!state.transactional && writers.is_done_with(task, step)) continue;
    discarded.push_back(step);
    if (state.writers.size() == 1) {
      if (plan && state.has_blocks) empty_steps.lose(step);
      take_back(step);
      continue;
    }
    unclosed_.erase(step);
    ++state.rewinds;
    if (state.table) state.table->discard(number);
    for (const NodeId node : mail_.group.stores) {
      mail_.send(node, DiscardBlocks{id, step, state.id, number});
      ++state.discards;
      ++state.open_puts;
    }
  }
  writers.rewind(task, discarded, true);
}

void Variable::apply_discard(const BlocksDiscarded& answer) {
  StepState* state = find(answer.request.step, answer.request.step_id);
  if (!state) return;
  state->covered -= answer.elements;
  --state->discards;
  if (state->has_blocks) update_completion(answer.request.step, *state);
  withdraw(answer.request.step);
}

void Variable::unpin(Step step, StepId id) {
  StepState* state = find(step, id);
  if (!state) return released.unpin(step, id);
  HETSTAGE_INVARIANT(state->open_gets > 0);
  if (--state->open_gets == 0) free_unneeded(step, step);
}

void Variable::begin_anew() {
  for (const Step step : std::exchange(unclosed_, {})) {
    steps.at(step).cut_short = true;
    changes_.step(*this, step);
  }
  writers.state = {};
  changes_.variable(*this);
}

void Variable::complete_closed_steps() {
  for (auto next = unclosed_.begin(); next != unclosed_.end() && *next < writers.floor();) {
    const Step step = *next++;
    if (!closed(step) || writers.failure(step)) continue;
    complete(step, steps.at(step));
  }
  released.close_below(first_open());
  for (auto& [task, reader] : readers) {
    if (reader.declared() && queue_rules::drops_oldest(reader.plan(), reader.running)) {
      drop_oldest(reader, reader.plan().queue);
    }
  }
  if (kept()) return;
  if (plan->keep_last > 0) return trim_to_keep_last();
  if (plan->readers.empty()) trim_to_queue();
}

// A run on a persistent service may be resumed after a failure.
Step Variable::first_open() const {
  const auto& failure = writers.state.failure;
  return failure && changes_.journal ? std::min(writers.floor(), failure->from) : writers.floor();
}

void Variable::drop_oldest(Reader& reader, std::int64_t keep) {
  if (std::ssize(steps) <= keep) return;
  std::vector<Step> queued;
  for (const Step step : queue_of(reader).steps) {
    if (step > newest_complete()) break;
    if (steps.at(step).complete && reader.wants(step)) queued.push_back(step);
  }
  const auto is_match = [&](Step step) { return is_complete_in_partners(reader, step); };
  const auto newest_match = std::find_if(queued.rbegin(), queued.rend(), is_match);
  const auto reason =
      reader.plan().latest ? &wire::MissedSteps::latest : &wire::MissedSteps::dropped;
  auto excess = std::ssize(queued) - keep;
  for (std::size_t oldest = 0; excess > 0 && oldest + 1 < queued.size(); ++oldest) {
    const Step step = queued[oldest];
    if (step <= reader.frontier()) continue;
    --excess;
    if (newest_match != queued.rend() && step == *newest_match) continue;
    reader.skip(step);
    miss(step, steps.at(step), reader, reason);
    free_unneeded(step, step);
  }
}

bool Variable::is_complete_in_partners(const Reader& reader, Step step) const {
  return std::ranges::all_of(reader.partners, [&](std::uint64_t id) {
    const auto partner = all_.find(id);
    const StepState* state = partner == all_.end() ? nullptr : partner->second->find(step);
    return state && state->complete;
  });
}

void Variable::skip(StepRange routed, std::int64_t count, std::int64_t bytes) {
  totals_.steps_complete += count;
  totals_.bytes_put += bytes;
  for (; !steps.empty() && steps.begin()->first <= routed.last; --count) {
    const auto& [step, state] = *steps.begin();
    totals_.steps_complete -= state.complete;
    totals_.bytes_put -= state.covered * state.type.size_bytes;
    free(step);
  }
  // Puts that were called off at the route's start have been made on it.
  const auto is_routed = [&](Step step) { return routed.first <= step && step <= routed.last; };
  count -= std::erase_if(taken_back_, [&](const auto& entry) { return is_routed(entry.first); });
  std::erase_if(empty_steps.withdrawn, is_routed);
  for (auto& [task, reader] : readers) {
    if (!reader.declared() || !reader.ended()) continue;
    reader.count_miss(reader.reason_to_miss(routed.last), std::max<std::int64_t>(count, 0));
  }
}

void Variable::erase(std::optional<Step> only) {
  const Step last = only.value_or(after_all_steps);
  for (auto next = steps.lower_bound(only.value_or(0));
       next != steps.end() && next->first <= last;) {
    auto& [step, state] = *next++;
    if (!state.admitted) continue;
    for (auto& [task, reader] : readers) miss(step, state, reader, &wire::MissedSteps::deleted);
    empty_steps.fill(step);
    note_deleted(step);
    free(step);
  }
}

void Variable::note_deleted(Step step) {
  deleted_.insert(std::ranges::lower_bound(deleted_, step), step);
  if (deleted_.size() > max_tombstones) deleted_.erase(deleted_.begin());
}

StepState Variable::hand_over(Step step) {
  note_deleted(step);
  StepState state = remove(step);
  if (state.put_as.empty()) state.put_as = name;
  state.open_gets = state.client_pins = 0;
  return state;
}

void Variable::take_over(Step step, StepState state) {
  StepState& taken = steps[step] = std::move(state);
  std::erase(deleted_, step);
  ever_put_ = true;
  changes_.step(*this, step);
  if (taken.complete) complete(step, taken);
}

std::shared_ptr<const RetainedStep> Variable::retain(Step step) {
  const StepState& state = steps.at(step);
  auto& retained = storage_.retained[state.id];
  if (!retained)
    retained = std::make_shared<RetainedStep>(RetainedStep{state.id, header(step, state)});
  return retained;
}

void Variable::complete(Step step, StepState& state) {
  state.complete = true;
  unclosed_.erase(step);
  touched.extend({step, step});
  changes_.step(*this, step);
  ++totals_.steps_complete;
  note_complete(step);
}

void Variable::free_released_steps(Reader& reader, StepRange range) {
  if (kept() && !reader.ended()) return;
  for (auto next = steps.lower_bound(kept() ? 0 : range.first);
       reader.declared() && next != steps.end() && next->first <= range.last; ++next) {
    miss(next->first, next->second, reader, reader.reason_to_miss(next->first));
  }
  free_unneeded(range.first, range.last);
}

void Variable::pass_over(Reader& reader, Step old_frontier) {
  for (auto next = steps.upper_bound(old_frontier);
       next != steps.end() && next->first < reader.frontier(); ++next) {
    miss(next->first, next->second, reader, &wire::MissedSteps::latest);
  }
  free_unneeded(old_frontier + 1, reader.frontier());
}

// With no readers, keeps the newest `queue` steps. Throttled or incomplete later ones do not count.
void Variable::trim_to_queue() {
  if (std::ssize(steps) <= plan->queue) return;
  const auto oldest = steps.upper_bound(trimmed_);
  const auto end = steps.upper_bound(
      std::max({trimmed_, newest_complete(), writers.floor_of_active_ranks() - 1}));
  const auto excess = std::ssize(steps) - std::distance(steps.begin(), oldest) -
                      std::distance(end, steps.end()) - plan->queue;
  if (excess <= 0) return;
  trimmed_ = std::next(oldest, excess - 1)->first;
  free_unneeded(0, trimmed_);
}

void Variable::trim_to_keep_last() {
  std::int64_t left = plan->keep_last;
  for (auto next = steps.rbegin(); next != steps.rend() && next->first > trimmed_ + 1; ++next) {
    if (!next->second.complete || --left > 0) continue;
    const Step first = std::exchange(trimmed_, next->first - 1) + 1;
    changes_.variable(*this);
    return free_unneeded(first, trimmed_);
  }
}

void Variable::free_unneeded(Step first, Step last) {
  if (kept()) return;
  for (auto next = steps.lower_bound(first); next != steps.end() && next->first <= last;) {
    const auto& [step, state] = *next++;
    if (state.open_gets > 0 || needed(step)) continue;
    empty_steps.fill(step);
    if (!state.has_given_elements() || step < first_open()) {
      free(step);
    } else {
      const wire::StepHeader given = header(step, state);
      released.add(given, remove(step));
    }
  }
}

void Variable::free(Step step) {
  const StepId freed = remove(step).id;
  changes_.freed(freed);
  auto retained = storage_.retained.extract(freed);
  if (!retained) return mail_.to_all(FreeStep{freed});
  retained.mapped()->is_freed = true;
  storage_.lingering.push_back(std::move(retained.mapped()));
}

void Variable::take_back(Step step) {
  if (taken_back_.size() == max_taken_back) taken_back_.erase(taken_back_.begin());
  if (plan) taken_back_[step] = steps.at(step).accounted;
  free(step);
}

void Variable::free_stray(Step step, StepId id) {
  const StepState* kept = released.find(step);
  if (!kept || kept->id != id) mail_.to_all(FreeStep{id});
}

StepState Variable::remove(Step step) {
  unclosed_.erase(step);
  for (auto& [task, reader] : readers) reader.queue.steps.erase(step);
  StepState state = std::move(steps.extract(step).mapped());
  if (state.table) state.table->clear();
  return state;
}

void Variable::check_invariants() {
  writers.check_invariants();
  HETSTAGE_INVARIANT(put_steps.is_valid());
  for (const auto& [step, state] : steps) {
    HETSTAGE_INVARIANT(state.has_blocks || state.open_puts > 0);
    HETSTAGE_INVARIANT(!state.shape || state.discards > 0 ||
                       state.covered <= product(*state.shape));
    HETSTAGE_INVARIANT(!state.complete || (state.has_blocks && step <= newest_complete()));
    HETSTAGE_INVARIANT(state.given == StepState::Given::nothing || state.complete);
    HETSTAGE_INVARIANT(state.open_gets > 0 || needed(step));
  }
  for (const Step step : unclosed_) HETSTAGE_INVARIANT(find(step) && !find(step)->complete);
  for (auto& [task, reader] : readers) {
    reader.check_invariants();
    if (reader.ended() || reader.plan().latest) continue;
    for (const auto& [step, state] : steps) {
      if (step <= std::max(reader.queue.from, reader.reached())) continue;
      HETSTAGE_INVARIANT(reader.queue.steps.contains(step) ==
                         (state.admitted && reader.wants(step)));
    }
  }
}

}  // namespace hetstage::server
