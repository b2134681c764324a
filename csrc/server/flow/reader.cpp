#include "server/flow/reader.hpp"

#include <utility>

namespace hetstage::server {

Reader::Reader(wire::ReaderPlan plan, bool declared) : plan_(std::move(plan)), declared_(declared) {
  for (const int rank : plan_.ranks) restore(rank, {});
}

Reader::Reader(const State& state)
    : skipped(state.skipped),
      running(state.running),
      plan_(state.plan),
      declared_(true),
      frontier_(state.frontier),
      left_at_(state.left_at),
      asked_(state.asked.begin(), state.asked.end()),
      offered_(state.offered.begin(), state.offered.end()),
      dropped_(state.dropped.begin(), state.dropped.end()) {}

Reader::State Reader::state() const {
  State state{plan_, running, skipped, frontier_, left_at_};
  if (plan_.latest) state.asked.assign(asked_.begin(), asked_.end());
  if (plan_.latest) state.offered.assign(offered_.begin(), offered_.end());
  state.dropped.assign(dropped_.begin(), dropped_.end());
  return state;
}

std::optional<Reader::Mark> Reader::mark(int rank) const {
  return has(rank) ? std::optional<Mark>({released(rank), resumed(rank)}) : std::nullopt;
}

void Reader::restore(int rank, const Mark& mark) {
  const Step at = mark.released;
  if (!ranks_.try_emplace(rank, Rank{at, at, at, mark.resumed, at}).second) return;
  asks_.add(at);
  releases_.add(at);
}

void Reader::end_iteration() {
  running = false;
  busy_ranks_ = 0;
  for (auto& [number, rank] : ranks_) rank.offered = rank.passed = rank.resumed = rank.released;
}

void Reader::rewind() {
  if (!ended()) left_at_ = released();
  ranks_.clear();
  busy_ranks_ = 0;
  asks_ = releases_ = {};
  for (const int rank : plan_.ranks) restore(rank, {left_at_, left_at_});
}

void Reader::stand_aside() {
  if (!ended()) left_at_ = released();
  for (const int rank : plan_.ranks) end(rank);
}

bool Reader::wants(Step step) const {
  if (step % plan_.every != 0 || dropped_.contains(step)) return false;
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
  // Nothing says that all ranks of such a task read, so only those count that have.
  const bool all_have_released = releases_.at(before_all_steps) == asks_.at(before_all_steps);
  return all_have_released ? releases_.lowest(0) : before_all_steps;
}

std::optional<Step> Reader::offered_to_others(int rank, Step after) const {
  const auto next = offered_.upper_bound(std::max(after, ranks_.at(rank).offered));
  return next == offered_.end() ? std::nullopt : std::optional(*next);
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
  if (plan_.window <= 1) return release(number, step);
  // The window is to end with the step that comes next.
  const auto& window = rank.window;
  const auto end = window.upper_bound(step);
  if (std::distance(window.begin(), end) < plan_.window - 1) return;
  release(number, *std::prev(end, plan_.window - 1) - 1);
}

void Reader::read(int number, Step step) {
  if (plan_.window == 0) return;
  Rank& rank = ranks_.at(number);
  note_in_window(rank, step);
  if (std::ssize(rank.window) == plan_.window) release(number, *rank.window.begin() - 1);
}

void Reader::release(int number, Step step) {
  Rank& rank = ranks_.at(number);
  releases_.advance(rank.released, step);
  asks_.advance(rank.asked, step);
  prune();
}

void Reader::let_go() {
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
