#include "server/flow/steps/reader.hpp"

#include <utility>

namespace hetstage::server {

Reader::Reader(wire::ReaderPlan plan, std::uint32_t task, bool declared)
    : task(task), plan_(std::move(plan)), declared_(declared) {
  for (const int rank : plan_.ranks) restore(rank, {});
}

Reader::Reader(const State& state, std::uint32_t task)
    : task(task),
      skipped(state.skipped),
      missed(state.missed),
      running(state.running),
      plan_(state.plan),
      declared_(true),
      follows_latest_(state.latest_by_call),
      read_before_restart_(state.read_before_restart),
      frontier_(state.frontier),
      left_at_(state.left_at),
      left_after_(state.left_after),
      asked_(state.asked.begin(), state.asked.end()),
      offered_(state.offered.begin(), state.offered.end()),
      dropped_(state.dropped.begin(), state.dropped.end()) {}

Reader::State Reader::state() const {
  State state{plan_, running, skipped, frontier_, left_at_};
  std::tie(state.left_after, state.missed) = std::tie(left_after_, missed);
  state.latest_by_call = follows_latest_;
  state.read_before_restart = read_before_restart_;
  if (plan_.latest) state.asked.assign(asked_.begin(), asked_.end());
  if (plan_.latest) state.offered.assign(offered_.begin(), offered_.end());
  state.dropped.assign(dropped_.begin(), dropped_.end());
  return state;
}

std::optional<Reader::Cursor> Reader::cursor(int rank) const {
  return has(rank) ? std::optional<Cursor>({released(rank), resumed(rank), passed(rank)})
                   : std::nullopt;
}

void Reader::restore(int rank, const Cursor& cursor) {
  const Step at = cursor.released;
  const Step passed = std::max(at, cursor.passed);
  if (!ranks_.try_emplace(rank, Rank{at, passed, at, cursor.resumed, passed}).second) return;
  asks_.add(at);
  releases_.add(at);
}

void Reader::end_iteration() {
  running = false;
  busy_ranks_ = 0;
  for (auto& [number, rank] : ranks_) {
    rank.offered = rank.passed = rank.resumed = rank.done_with();
    rank.loop = {};
  }
  unmatched_to = before_all_steps;
}

void Reader::note_leaving() {
  if (ended()) return;
  left_at_ = released();
  left_after_ = after_all_steps;
  for (const auto& [number, rank] : ranks_) left_after_ = std::min(left_after_, rank.done_with());
}

void Reader::rewind() {
  note_leaving();
  left_after_ = std::max(left_after_, left_at_);
  unmatched_to = before_all_steps;
  read_before_restart_ = frontier_;
  queue = {};
  ranks_.clear();
  busy_ranks_ = 0;
  asks_ = releases_ = {};
  for (const int rank : plan_.ranks) restore(rank, {left_at_, left_after_, left_after_});
}

void Reader::suspend() {
  note_leaving();
  for (const int rank : plan_.ranks) end(rank);
}

void Reader::follow_latest(bool latest, bool steps_are_kept) {
  const bool is_declared_latest = plan_.latest && !follows_latest_;
  if (is_declared_latest || latest == std::exchange(follows_latest_, latest)) return;
  plan_.latest = latest && declared_ && !steps_are_kept;
  queue = {};
}

bool Reader::is_past_earlier_attempts(int rank) const {
  return has(rank) && !follows_latest() && current(rank) > read_before_restart_;
}

bool Reader::wants(Step step) const {
  if (!queue_rules::is_due(plan_, step) || dropped_.contains(step)) return false;
  const bool passed_over = plan_.latest && step < frontier_ && step > released();
  return !passed_over || asked_.contains(step);
}

bool Reader::holds(Step step) const {
  return step > released() && (declared_ ? wants(step) : asked_.contains(step));
}

Step Reader::reached() const {
  const Step slowest = asks_.lowest(0);
  return slowest == after_all_steps && !ended() ? releases_.lowest() : slowest;
}

Step Reader::released() const {
  if (declared_) return releases_.lowest();
  // An undeclared reader may read on only some ranks, so ranks that never read are ignored.
  const bool all_have_released = releases_.at(before_all_steps) == asks_.at(before_all_steps);
  return all_have_released ? releases_.lowest(0) : before_all_steps;
}

std::optional<Step> Reader::offered_to_others(int rank, Step after) const {
  const auto next = offered_.upper_bound(std::max(after, ranks_.at(rank).offered));
  return next == offered_.end() ? std::nullopt : std::optional(*next);
}

std::optional<Step> Reader::current(int number) const {
  const Rank& rank = ranks_.at(number);
  return rank.is_busy() ? std::optional(rank.offered) : std::nullopt;
}

void Reader::count_miss(Reason reason, std::int64_t steps) {
  using Missed = wire::MissedSteps;
  missed.*reason += steps;
  if (reason != &Missed::released && reason != &Missed::deleted && reason != &Missed::ended)
    skipped += steps;
}

Reader::Reason Reader::reason_to_miss(Step step) const {
  using Missed = wire::MissedSteps;
  if (follows_latest() && step < frontier_) return &Missed::latest;
  if (step <= unmatched_to) return &Missed::unmatched;
  return ended() ? &Missed::ended : &Missed::released;
}

void Reader::check_invariants() const {
  std::map<Step, int> asks;
  std::map<Step, int> releases;
  int busy_ranks = 0;
  for (const auto& [number, rank] : ranks_) {
    HETSTAGE_INVARIANT(rank.released <= rank.asked);
    HETSTAGE_INVARIANT(std::ssize(rank.window) <= plan_.window);
    ++asks[rank.asked];
    ++releases[rank.released];
    busy_ranks += rank.is_busy();
  }
  HETSTAGE_INVARIANT(asks_.counts() == asks && releases_.counts() == releases);
  HETSTAGE_INVARIANT(busy_ranks_ == busy_ranks);
}

void Reader::ask(int rank, Step step) {
  asks_.advance(ranks_.at(rank).asked, step);
  frontier_ = std::max(frontier_, step);
  if (step > releases_.lowest()) asked_.insert(step);
}

void Reader::offer(int number, Step step) {
  ask(number, step);
  Rank& rank = ranks_.at(number);
  busy_ranks_ += !rank.is_busy() && step > rank.passed;
  rank.offered = std::max(rank.offered, step);
  offered_.insert(step);
  note_in_window(rank, step);
}

void Reader::move_on(int number, Step step) {
  Rank& rank = ranks_.at(number);
  busy_ranks_ -= rank.is_busy() && step >= rank.offered;
  rank.passed = std::max(rank.passed, step);
  slide_window(number, step);
}

void Reader::take_latest(int number, Step step) {
  ask(number, step);
  if (declared_ && !plan_.latest) return;
  slide_window(number, std::min(step, current(number).value_or(step)) - 1);
  note_in_window(ranks_.at(number), step);
}

void Reader::slide_window(int number, Step step) {
  const auto kept = queue_rules::window_size(plan_) - 1;
  if (kept == 0) return release(number, step);
  const auto& window = ranks_.at(number).window;
  const std::ranges::subrange passed(window.begin(), window.upper_bound(step));
  release(number, queue_rules::last_outside_window(passed, kept));
}

void Reader::read(int number, Step step) {
  if (plan_.window == 0) return;
  Rank& rank = ranks_.at(number);
  note_in_window(rank, step);
  const Step last = queue_rules::last_outside_window(rank.window, plan_.window);
  if (rank.is_busy() && last > rank.released) rank.loop.outrun = last;
  release(number, last);
}

void Reader::release(int number, Step step) {
  Rank& rank = ranks_.at(number);
  releases_.advance(rank.released, step);
  asks_.advance(rank.asked, step);
  prune();
}

void Reader::release_requested() {
  for (const auto& [number, rank] : ranks_) release(number, frontier_);
}

void Reader::end(int number) {
  const auto rank = ranks_.extract(number);
  if (!rank) return;
  busy_ranks_ -= rank.mapped().is_busy();
  asks_.remove(rank.mapped().asked);
  releases_.remove(rank.mapped().released);
  prune();
}

void Reader::note_in_window(Rank& rank, Step step) const {
  if (plan_.window == 0) return;
  rank.window.insert(step);
  if (std::ssize(rank.window) > plan_.window) rank.window.erase(rank.window.begin());
}

void Reader::prune() {
  for (auto* steps : {&asked_, &offered_, &dropped_}) {
    steps->erase(steps->begin(), steps->upper_bound(releases_.lowest()));
  }
}

}  // namespace hetstage::server
