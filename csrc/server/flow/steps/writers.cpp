#include "server/flow/steps/writers.hpp"

#include <utility>

#include "server/core/interner.hpp"
#include "base/invariant.hpp"

namespace hetstage::server {

using Life = Writers::Mark::Life;

namespace {

constexpr std::size_t max_boxes = 64;

/// Notes the boxes that all attempts so far have put of the step that the rank was at.
void keep_boxes(const Writers::Mark& old, Writers::Mark& mark, std::map<Step, std::int64_t>& made) {
  const auto puts = made.find(old.position);
  if (puts == made.end() || old.made == 0) {
    std::tie(mark.old_boxes, mark.old_boxes_step) = std::tie(old.old_boxes, old.old_boxes_step);
    return;
  }
  auto now = old.boxes;
  auto before = old.old_boxes_step == old.position ? old.old_boxes : decltype(now){};
  std::ranges::sort(now);
  std::ranges::set_union(before, now, std::back_inserter(mark.old_boxes));
  mark.old_boxes_step = old.position;
  const bool knows_all = std::max(std::ssize(before), std::ssize(now)) == puts->second;
  if (knows_all) puts->second = std::ssize(mark.old_boxes);
}

/// A rank that closes its steps goes back to `unclosed`, the first that another had not.
Writers::Mark rewound(const Writers::Mark& old, const std::vector<Step>& discarded, Step unclosed) {
  const Step first_discarded = std::min(discarded.empty() ? after_all_steps : discarded.front(),
                                        old.has_closed ? unclosed : after_all_steps);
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
  keep_boxes(old, mark, made);
  if (const auto& [step, puts] = old.farthest; step > old.position && step >= mark.redo_below) {
    mark.redo_below = step;
    made[step] = std::max(made[step], puts);
  }
  for (const auto& [step, puts] : old.cut_short) {
    if (step <= old.position) continue;
    const auto known = made.try_emplace(step, puts).first;
    known->second = std::min(known->second, puts);
  }
  mark.is_done_with_step = old.is_done_with_step && mark.position == old.position;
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

bool Writers::Rank::repeats(Step step, const Box& box) const {
  const auto progress = std::ranges::find(mark.unfinished, step, &Progress::step);
  const bool is_here = step == mark.position;
  const bool knows_boxes = progress != mark.unfinished.end() && step == mark.old_boxes_step &&
                           progress->puts == std::ssize(mark.old_boxes) &&
                           (!is_here || mark.made == std::ssize(mark.boxes));
  // A rank's only put is the same whatever its box, which may depend on what it has computed.
  if (!knows_boxes || progress->puts == 1) return repeats_left(step) > 0;
  const auto hash = hash_of(box);
  return std::ranges::count(mark.old_boxes, hash) > is_here * std::ranges::count(mark.boxes, hash);
}

bool Writers::Rank::overwrites(Step step) const {
  const auto& boxes = mark.old_boxes;
  return step == mark.old_boxes_step && boxes.size() > 1 && boxes.front() == boxes.back();
}

void Writers::begin_put(const Who& who, Step step, bool may_go_back) {
  Rank& rank = *find_live(who);
  Mark& mark = rank.mark;
  ++rank.open_puts;
  if (step >= mark.last) std::tie(mark.last, mark.has_closed) = std::pair(step, false);
  mark.reach = std::max(mark.reach, step);
  mark.is_done_with_step = mark.is_done_with_step && step < mark.position;
  if (may_go_back || step > mark.position) move(rank, step);
}

std::int64_t Writers::count_put(const Who& who, Step step, const Box& box, bool counts) {
  Mark& mark = find_live(who)->mark;
  if (mark.position != step) return 0;
  if (counts && mark.boxes.size() < max_boxes) mark.boxes.push_back(hash_of(box));
  return std::exchange(mark.made, mark.made + counts);
}

void Writers::uncount_put(const Who& who, Step step, const Box& box) {
  Rank* rank = find_live(who);
  if (!rank || rank->mark.position != step || rank->mark.made == 0) return;
  --rank->mark.made;
  auto& boxes = rank->mark.boxes;
  const auto last = std::find(boxes.rbegin(), boxes.rend(), hash_of(box));
  if (last != boxes.rend()) boxes.erase(std::prev(last.base()));
}

void Writers::note_input_released(const Who& who) {
  Rank* rank = find_live(who);
  if (!rank || rank->mark.position < 0) return;
  rank->mark.is_done_with_step = rank->mark.reach == rank->mark.position && !rank->mark.has_closed;
}

void Writers::reopen(Step step) {
  if (step >= redo_below_) return;
  for (auto& [task, crew] : crews_) {
    for (auto& [number, rank] : crew.live) {
      Mark& mark = rank.mark;
      std::erase_if(mark.unfinished, [&](const Progress& one) { return one.step == step; });
      if (step >= mark.position && step < mark.redo_below) mark.unfinished.push_back({step, 0});
    }
  }
}

void Writers::spend_repeat(const Who& who, Step step) {
  for (Progress& progress : find_live(who)->mark.unfinished) {
    if (progress.step == step && progress.puts > 0) --progress.puts;
  }
}

void Writers::go_back(const Who& who, Progress point) {
  Rank* rank = find_live(who);
  if (!rank) return;
  const Progress now{rank->mark.position, rank->mark.made};
  rank->mark.farthest = std::max(rank->mark.farthest, now);
  rank->mark.cut_short.push_back(point);
  if (now <= point) return;
  move(*rank, point.step);
  rank->mark.made = point.puts;
  rank->mark.boxes.resize(std::min<std::size_t>(rank->mark.boxes.size(), point.puts));
  rank->mark.is_done_with_step = false;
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
  rank.mark.boxes.clear();
  rank.mark.is_done_with_step = false;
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

bool Writers::is_done_with(const std::string& task, Step step) const {
  const auto is_done = [&](const Mark& mark) {
    return mark.life == Life::done || mark.position + mark.is_done_with_step > step;
  };
  const auto& [live, gone] = crews_.at(task);
  return std::ranges::all_of(live, [&](const auto& rank) { return is_done(rank.second.mark); }) &&
         std::ranges::all_of(gone, [&](const auto& rank) { return is_done(rank.second); });
}

void Writers::rewind(const std::string& task, const std::vector<Step>& discarded, bool has_failed) {
  const Step unclosed = has_failed ? std::max<Step>(unfinished(task), 0) : after_all_steps;
  auto [live, marks] = std::exchange(crews_.at(task), {});
  for (const auto& [number, rank] : live) {
    census_.remove((marks[number] = rank.mark).position);
    --ranks_;
  }
  for (const auto& [number, mark] : marks) {
    restore(task, number, rewound(mark, discarded, unclosed));
  }
  const auto has_failure = [](const auto& crew) {
    return std::ranges::any_of(crew.second.gone,
                               [](auto& rank) { return rank.second.life == Life::failed; });
  };
  if (std::ranges::none_of(crews_, has_failure)) state = {.any = true};
}

void Writers::forget(const std::string& task) {
  const auto crew = crews_.extract(task);
  if (!crew) return;
  for (const auto& [number, rank] : crew.mapped().live) {
    census_.remove(rank.mark.position);
    --ranks_;
  }
}

std::optional<Writers::Mark> Writers::mark(const std::string& task, int rank) const {
  const auto crew = crews_.find(task);
  if (crew == crews_.end()) return std::nullopt;
  const auto& [live, gone] = crew->second;
  if (const auto found = live.find(rank); found != live.end()) {
    Mark mark = found->second.mark;
    std::tie(mark.position, mark.made) = found->second.settled.tied();
    const bool is_there = mark.position == found->second.mark.position;
    mark.boxes.resize(is_there ? std::min<std::size_t>(mark.boxes.size(), mark.made) : 0);
    mark.is_done_with_step = mark.is_done_with_step && found->second.open_puts == 0;
    return mark;
  }
  return gone.contains(rank) ? std::optional(gone.at(rank)) : std::nullopt;
}

void Writers::restore(const std::string& task, int rank, const Mark& mark) {
  Crew& crew = crews_[task];
  if (const auto replaced = crew.live.extract(rank)) {
    census_.remove(replaced.mapped().mark.position);
    --ranks_;
  }
  if (mark.life != Life::live) {
    crew.gone[rank] = mark;
    return;
  }
  crew.gone.erase(rank);
  redo_below_ = std::max(redo_below_, mark.redo_below);
  crew.live[rank] = {mark, {mark.position, mark.made}};
  census_.add(mark.position);
  ++ranks_;
}

Step Writers::floor_in(const Writers& other) const {
  Step lowest = after_all_steps;
  for (const auto& [task, crew] : crews_) {
    for (const auto& [number, rank] : crew.live) {
      const Rank* there = other.find({task, number});
      if (rank.mark.position < 0 && (!there || there->mark.position < 0)) continue;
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
