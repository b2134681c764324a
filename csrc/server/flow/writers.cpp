#include "server/flow/writers.hpp"

#include <utility>

#include "wire/invariant.hpp"

namespace hetstage::server {

using Life = Writers::Mark::Life;

namespace {

Writers::Mark rewound(const Writers::Mark& old, const std::vector<Step>& discarded) {
  const Step first_discarded = discarded.empty() ? after_all_steps : discarded.front();
  Writers::Mark mark{Life::live, std::max(std::min(old.position, first_discarded), old.base),
                     old.base};
  mark.reach = std::min(old.reach, mark.position);
  mark.redo_below = std::max(old.redo_below, old.position);
  std::map<Step, std::int64_t> made;
  for (const auto& [step, puts] : old.unfinished) {
    if (step >= old.position) made[step] = puts;
  }
  if (made.contains(old.position) || old.position >= old.redo_below) {
    made[old.position] = std::max(made[old.position], old.made);
  }
  if (const auto& refused = old.refused; refused && made.contains(refused->step)) {
    made[refused->step] = std::min(made[refused->step], refused->puts);
  } else if (refused && refused->step < mark.redo_below &&
             !std::ranges::binary_search(discarded, refused->step)) {
    mark.refused = refused;
  }
  for (const Step step : discarded) made[step] = 0;
  for (const auto& [step, puts] : made) {
    if (puts > 0 || step < mark.redo_below) mark.unfinished.push_back({step, puts});
  }
  return mark;
}

}  // namespace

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

std::int64_t Writers::Rank::repeats_left(Step step) const {
  if (step < mark.position) return all_puts;
  const auto progress = std::ranges::find(mark.unfinished, step, &Progress::step);
  if (progress == mark.unfinished.end()) return step < mark.redo_below ? all_puts : 0;
  return std::max<std::int64_t>(progress->puts - (step == mark.position ? mark.made : 0), 0);
}

void Writers::begin_put(const Who& who, Step step, bool may_go_back) {
  Rank& rank = *find_live(who);
  Mark& mark = rank.mark;
  ++rank.open_puts;
  if (step >= mark.last) std::tie(mark.last, mark.has_closed) = std::pair(step, false);
  mark.reach = std::max(mark.reach, step);
  if (may_go_back || step > mark.position) move(rank, step);
}

std::int64_t Writers::count_puts(const Who& who, Step step, int more) {
  Rank* rank = find_live(who);
  if (!rank || rank->mark.position != step) return 0;
  return std::exchange(rank->mark.made, std::max<std::int64_t>(rank->mark.made + more, 0));
}

void Writers::go_back(const Who& who, Progress point) {
  Rank* rank = find_live(who);
  if (!rank || Progress{rank->mark.position, rank->mark.made} <= point) return;
  move(*rank, point.step);
  rank->mark.made = point.puts;
  rank->settled = std::min(rank->settled, point);
}

void Writers::note_refusal(const Who& who, Progress point) {
  Rank* rank = find_live(who);
  if (rank) rank->mark.refused = std::min(rank->mark.refused.value_or(point), point);
}

void Writers::end_put(const Who& who) {
  Rank* rank = find_live(who);
  if (!rank || rank->open_puts == 0 || --rank->open_puts > 0) return;
  rank->settled = {rank->mark.position, rank->mark.made};
}

void Writers::close(const Who& who, Step step, bool may_go_back) {
  Mark& mark = find_live(who)->mark;
  if (step >= mark.last) std::tie(mark.last, mark.has_closed) = std::pair(step + 1, true);
  if (may_go_back || step >= mark.position) move(who, step + 1);
}

void Writers::move(const Who& who, Step step) {
  Rank& rank = *find_live(who);
  move(rank, step);
  if (rank.open_puts == 0 || step < rank.settled.step) rank.settled = {step, rank.mark.made};
}

void Writers::move(Rank& rank, Step step) {
  if (rank.mark.position == step) return;
  census_.remove(rank.mark.position);
  census_.add(rank.mark.position = step);
  rank.mark.made = 0;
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
    rank = {{Life::live, next, next}, {next}};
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

void Writers::rewind(const std::string& task, const std::vector<Step>& discarded) {
  auto [live, marks] = std::exchange(crews_.at(task), {});
  for (const auto& [number, rank] : live) {
    census_.remove((marks[number] = rank.mark).position);
    --ranks_;
  }
  for (const auto& [number, mark] : marks) {
    restore(task, number, rewound(mark, discarded));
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
    std::tie(mark.position, mark.made) = found->second.settled.tied();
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
  crew.live[rank] = {mark, {mark.position, mark.made}};
  census_.add(mark.position);
  ++ranks_;
}

Step Writers::floor_in(const Writers& other) const {
  Step lowest = after_all_steps;
  for (const auto& [task, crew] : crews_) {
    for (const auto& [number, rank] : crew.live) {
      if (rank.mark.position < 0) continue;
      const Rank* there = other.find({task, number});
      lowest = std::min(lowest, there ? there->mark.position : before_all_steps);
    }
  }
  return lowest == after_all_steps ? before_all_steps : lowest;
}

void Writers::check_invariants() const {
  std::map<Step, int> ranks_at;
  int ranks = 0;
  for (const auto& [task, crew] : crews_) {
    for (const auto& [number, rank] : crew.live) {
      HETSTAGE_INVARIANT(!crew.gone.contains(number));
      ++ranks_at[rank.mark.position];
      ++ranks;
    }
  }
  HETSTAGE_INVARIANT(ranks == ranks_);
  HETSTAGE_INVARIANT(census_.counts() == ranks_at);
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
