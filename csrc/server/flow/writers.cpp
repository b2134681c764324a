#include "server/flow/writers.hpp"

#include <utility>

namespace hetstage::server {

using Life = Writers::Mark::Life;

void Writers::enlist(const std::string& task, int rank) {
  state.any = true;
  if (!crews_[task].live.contains(rank)) restore(task, rank, {});
}

const Writers::Rank* Writers::find(const Who& who) const {
  const auto crew = crews_.find(who.task);
  if (crew == crews_.end()) return nullptr;
  const auto rank = crew->second.live.find(who.rank);
  return rank == crew->second.live.end() ? nullptr : &rank->second;
}

void Writers::begin_put(const Who& who, Step step, bool is_new) {
  Rank& rank = crews_.at(who.task).live.at(who.rank);
  ++rank.open_puts;
  rank.last = step;
  if (!is_new) return;
  rank.mark.reach = std::max(rank.mark.reach, step);
  move(rank, step);
}

void Writers::end_put(const Who& who) {
  auto* rank = const_cast<Rank*>(find(who));
  if (rank && rank->open_puts > 0 && --rank->open_puts == 0) rank->settled = rank->mark.position;
}

void Writers::move(const Who& who, Step step) {
  Rank& rank = crews_.at(who.task).live.at(who.rank);
  move(rank, step);
  rank.settled = rank.open_puts == 0 ? step : std::min(rank.settled, step);
}

void Writers::move(Rank& rank, Step step) {
  if (rank.mark.position == step) return;
  census_.remove(rank.mark.position);
  census_.add(rank.mark.position = step);
}

bool Writers::retire(const std::string& task, int rank, const std::string& failure) {
  const auto crew = crews_.find(task);
  if (crew == crews_.end()) return false;
  const auto retired = crew->second.live.extract(rank);
  if (!retired) return false;
  const auto old_floors = floors();
  Mark& mark = crew->second.gone[rank] = retired.mapped().mark;
  mark.life = failure.empty() ? Life::done : Life::failed;
  census_.remove(mark.position);
  --ranks_;
  if (failure.empty()) {
    return floors() != old_floors || crew->second.gone.size() == 1 || crew->second.live.size() <= 1;
  }
  lose(mark.position, failure);
  // The first to fail is the cause; the others were usually taken down with it.
  if (!std::exchange(state.failure->final, true)) state.failure->text = failure;
  return true;
}

void Writers::lose(Step step, const std::string& failure) {
  if (!state.failure) state.failure = {step, failure};
  state.failure->from = std::min(state.failure->from, step);
}

bool Writers::finish(const Who& who) {
  const bool is_first = !std::exchange(state.by_hand, true);
  return retire(who.task, who.rank) || is_first;
}

void Writers::close_iteration(const std::string& task) {
  auto& live = crews_.at(task).live;
  Step next = before_all_steps;
  for (const auto& [number, rank] : live) {
    if (rank.mark.position >= 0) next = std::max({next, rank.mark.position, rank.mark.reach + 1});
  }
  for (auto& [number, rank] : live) {
    move(rank, next);
    rank = {{Life::live, next, next}, before_all_steps, next};
  }
}

Step Writers::unfinished(const std::string& task) const {
  const auto& [live, gone] = crews_.at(task);
  Step first = after_all_steps;
  for (const auto& [number, rank] : live) first = std::min(first, rank.mark.position);
  for (const auto& [number, mark] : gone) {
    if (mark.life == Life::failed) first = std::min(first, mark.position);
  }
  return first;
}

void Writers::rewind(const std::string& task, const std::function<Step(Step)>& resume) {
  auto [live, marks] = std::exchange(crews_.at(task), {});
  for (const auto& [number, rank] : live) {
    census_.remove((marks[number] = rank.mark).position);
    --ranks_;
  }
  for (const auto& [number, mark] : marks) {
    const Step position = std::max(resume(mark.position), mark.base);
    restore(task, number, {Life::live, position, mark.base, std::min(mark.reach, position)});
  }
  const auto has_failed = [](const auto& crew) {
    return std::ranges::any_of(crew.second.gone,
                               [](auto& rank) { return rank.second.life == Life::failed; });
  };
  if (std::ranges::none_of(crews_, has_failed)) state = {.any = true};
}

std::optional<Writers::Mark> Writers::mark(const std::string& task, int rank) const {
  const auto crew = crews_.find(task);
  if (crew == crews_.end()) return std::nullopt;
  const auto& [live, gone] = crew->second;
  if (const auto found = live.find(rank); found != live.end()) {
    Mark mark = found->second.mark;
    mark.position = found->second.settled;
    return mark;
  }
  return gone.contains(rank) ? std::optional(gone.at(rank)) : std::nullopt;
}

void Writers::restore(const std::string& task, int rank, const Mark& mark) {
  Crew& crew = crews_[task];
  if (mark.life != Life::live) {
    crew.gone[rank] = mark;
    return;
  }
  crew.gone.erase(rank);
  crew.live[rank] = {mark, before_all_steps, mark.position};
  census_.add(mark.position);
  ++ranks_;
}

bool Writers::has_silent_task() const {
  const auto has_spoken = [](const auto& rank) { return rank.second.mark.position >= 0; };
  return floor() < 0 && std::ranges::any_of(
                            crews_,
                            [&](const auto& crew) {
                              const auto& [live, gone] = crew.second;
                              return !live.empty() && gone.empty() &&
                                     std::ranges::none_of(live, has_spoken);
                            });
}

std::set<std::string> Writers::tasks() const {
  std::set<std::string> names;
  for (const auto& [task, crew] : crews_) {
    if (!crew.live.empty()) names.insert(task);
  }
  return names;
}

bool Writers::has_one_task() const {
  return std::ranges::count_if(crews_, [](auto& crew) { return !crew.second.live.empty(); }) == 1;
}

std::string Writers::laggard(Step step) const {
  const Step lowest = floor();
  if (lowest > step) return {};
  for (const auto& [task, crew] : crews_) {
    std::optional<int> first;
    for (const auto& [number, rank] : crew.live) {
      if (rank.mark.position == lowest) first = std::min(first.value_or(number), number);
    }
    if (!first) continue;
    return text(in_quotes(task), " rank ", *first,
                lowest < 0 ? " has put nothing yet" : text(" is at step ", lowest));
  }
  return {};
}

}  // namespace hetstage::server
