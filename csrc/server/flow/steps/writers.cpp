#include "server/flow/steps/writers.hpp"

#include <ranges>
#include <utility>

#include "base/invariant.hpp"
#include "server/core/interner.hpp"

namespace hetstage::server {

using Life = Writers::Cursor::Life;

namespace {

constexpr std::size_t max_boxes = 64;

/// Merges into `cursor` the boxes that all attempts so far have put of the rank's last step.
void keep_boxes(const Writers::Cursor& old, Writers::Cursor& cursor,
                std::map<Step, std::int64_t>& made) {
  const auto puts = made.find(old.position);
  if (puts == made.end() || old.made == 0) {
    std::tie(cursor.old_boxes, cursor.old_boxes_step) = std::tie(old.old_boxes, old.old_boxes_step);
    return;
  }
  auto now = old.boxes;
  auto before = old.old_boxes_step == old.position ? old.old_boxes : decltype(now){};
  std::ranges::sort(now);
  std::ranges::set_union(before, now, std::back_inserter(cursor.old_boxes));
  cursor.old_boxes_step = old.position;
  const bool knows_all = std::max(std::ssize(before), std::ssize(now)) == puts->second;
  if (knows_all) puts->second = std::ssize(cursor.old_boxes);
}

/// The cursor with which a restarted rank begins. One that closes its steps goes back to
/// `unclosed`, the first step that some other rank had not closed.
Writers::Cursor rewound(const Writers::Cursor& old, const std::vector<Step>& discarded,
                        Step unclosed) {
  const Step first_discarded = std::min(discarded.empty() ? after_all_steps : discarded.front(),
                                        old.has_closed ? unclosed : after_all_steps);
  Writers::Cursor cursor{Life::live, std::max(std::min(old.position, first_discarded), old.base),
                         old.base};
  cursor.reach = std::min(old.reach, cursor.position);
  cursor.redo_below = std::max(old.redo_below, old.position);
  std::map<Step, std::int64_t> made;
  for (const auto& [step, puts] : old.unfinished) {
    if (step >= old.position) made[step] = puts;
  }
  if (made.contains(old.position) || old.position >= old.redo_below) {
    made[old.position] = std::max(made[old.position], old.made);
  }
  keep_boxes(old, cursor, made);
  if (const auto& [step, puts] = old.farthest; step > old.position && step >= cursor.redo_below) {
    cursor.redo_below = step;
    made[step] = std::max(made[step], puts);
  }
  for (const auto& [step, puts] : old.cut_short) {
    if (step <= old.position) continue;
    const auto known = made.try_emplace(step, puts).first;
    known->second = std::min(known->second, puts);
  }
  cursor.is_done_with_step = old.is_done_with_step && cursor.position == old.position;
  if (const auto& refused = old.refused; refused && made.contains(refused->step)) {
    made[refused->step] = std::min(made[refused->step], refused->puts);
  } else if (refused && refused->step < cursor.redo_below &&
             !std::ranges::binary_search(discarded, refused->step)) {
    cursor.refused = refused;
  }
  for (const Step step : discarded) made[step] = 0;
  for (const auto& [step, puts] : made) {
    if (puts > 0 || step < cursor.redo_below) cursor.unfinished.push_back({step, puts});
  }
  return cursor;
}

}  // namespace

void Writers::add_writer(const std::string& task, int rank) {
  state.any = true;
  if (!tasks_[task].live.contains(rank)) restore(task, rank, {});
}

const Writers::Rank* Writers::find(const ClientId& client) const {
  const auto members = tasks_.find(client.task);
  if (members == tasks_.end()) return nullptr;
  const auto rank = members->second.live.find(client.rank);
  return rank == members->second.live.end() ? nullptr : &rank->second;
}

std::int64_t Writers::Rank::repeats_left(Step step) const {
  if (step < cursor.position) return all_puts;
  const auto progress = std::ranges::find(cursor.unfinished, step, &Progress::step);
  if (progress == cursor.unfinished.end()) return step < cursor.redo_below ? all_puts : 0;
  return std::max<std::int64_t>(progress->puts - (step == cursor.position ? cursor.made : 0), 0);
}

bool Writers::Rank::repeats(Step step, const Box& box) const {
  const auto progress = std::ranges::find(cursor.unfinished, step, &Progress::step);
  const bool is_here = step == cursor.position;
  const bool knows_boxes = progress != cursor.unfinished.end() && step == cursor.old_boxes_step &&
                           progress->puts == std::ssize(cursor.old_boxes) &&
                           (!is_here || cursor.made == std::ssize(cursor.boxes));
  // A rank's only put of a step is a repeat whatever its box, which may depend on computed data.
  if (!knows_boxes || progress->puts == 1) return repeats_left(step) > 0;
  const auto hash = hash_of(box);
  return std::ranges::count(cursor.old_boxes, hash) >
         is_here * std::ranges::count(cursor.boxes, hash);
}

bool Writers::Rank::overwrites(Step step) const {
  const auto& boxes = cursor.old_boxes;
  return step == cursor.old_boxes_step && boxes.size() > 1 && boxes.front() == boxes.back();
}

void Writers::begin_put(const ClientId& client, Step step, bool may_go_back) {
  Rank& rank = *find_live(client);
  Cursor& cursor = rank.cursor;
  ++rank.open_puts;
  if (step >= cursor.last) std::tie(cursor.last, cursor.has_closed) = std::pair(step, false);
  cursor.reach = std::max(cursor.reach, step);
  cursor.is_done_with_step = cursor.is_done_with_step && step < cursor.position;
  if (may_go_back || step > cursor.position) move(client.task, rank, step);
}

std::int64_t Writers::count_put(const ClientId& client, Step step, const Box& box, bool counts) {
  Cursor& cursor = find_live(client)->cursor;
  if (cursor.position != step) return 0;
  if (counts && cursor.boxes.size() < max_boxes) cursor.boxes.push_back(hash_of(box));
  return std::exchange(cursor.made, cursor.made + counts);
}

void Writers::uncount_put(const ClientId& client, Step step, const Box& box) {
  Rank* rank = find_live(client);
  if (!rank || rank->cursor.position != step || rank->cursor.made == 0) return;
  --rank->cursor.made;
  auto& boxes = rank->cursor.boxes;
  const auto last = std::find(boxes.rbegin(), boxes.rend(), hash_of(box));
  if (last != boxes.rend()) boxes.erase(std::prev(last.base()));
}

void Writers::note_input_released(const ClientId& client) {
  Rank* rank = find_live(client);
  if (!rank || rank->cursor.position < 0) return;
  rank->cursor.is_done_with_step =
      rank->cursor.reach == rank->cursor.position && !rank->cursor.has_closed;
}

void Writers::reopen(Step step) {
  if (step >= redo_below_) return;
  for (auto& [task, members] : tasks_) {
    for (auto& [number, rank] : members.live) {
      Cursor& cursor = rank.cursor;
      std::erase_if(cursor.unfinished, [&](const Progress& one) { return one.step == step; });
      if (step >= cursor.position && step < cursor.redo_below)
        cursor.unfinished.push_back({step, 0});
    }
  }
}

void Writers::spend_repeat(const ClientId& client, Step step) {
  for (Progress& progress : find_live(client)->cursor.unfinished) {
    if (progress.step == step && progress.puts > 0) --progress.puts;
  }
}

void Writers::go_back(const ClientId& client, Progress point) {
  Rank* rank = find_live(client);
  if (!rank) return;
  const Progress now{rank->cursor.position, rank->cursor.made};
  rank->cursor.farthest = std::max(rank->cursor.farthest, now);
  rank->cursor.cut_short.push_back(point);
  if (now <= point) return;
  move(client.task, *rank, point.step);
  rank->cursor.made = point.puts;
  rank->cursor.boxes.resize(std::min<std::size_t>(rank->cursor.boxes.size(), point.puts));
  rank->cursor.is_done_with_step = false;
  rank->committed = std::min(rank->committed, point);
}

void Writers::note_refusal(const ClientId& client, Progress point) {
  Rank* rank = find_live(client);
  if (rank) rank->cursor.refused = std::min(rank->cursor.refused.value_or(point), point);
}

void Writers::end_put(const ClientId& client) {
  Rank* rank = find_live(client);
  if (!rank || rank->open_puts == 0 || --rank->open_puts > 0) return;
  rank->committed = {rank->cursor.position, rank->cursor.made};
}

void Writers::close(const ClientId& client, Step step, bool may_go_back) {
  Cursor& cursor = find_live(client)->cursor;
  if (step >= cursor.last) std::tie(cursor.last, cursor.has_closed) = std::pair(step + 1, true);
  if (may_go_back || step >= cursor.position) move(client, step + 1);
}

void Writers::move(const ClientId& client, Step step) {
  Rank& rank = *find_live(client);
  move(client.task, rank, step);
  if (rank.open_puts == 0 || step < rank.committed.step) rank.committed = {step, rank.cursor.made};
}

void Writers::move(const std::string& task, Rank& rank, Step step) {
  if (rank.cursor.position == step) return;
  if (const int change = (step >= 0) - (rank.cursor.position >= 0)) tasks_[task].active += change;
  watermark_.remove(rank.cursor.position);
  watermark_.add(rank.cursor.position = step);
  rank.cursor.made = 0;
  rank.cursor.boxes.clear();
  rank.cursor.is_done_with_step = false;
}

bool Writers::retire(const std::string& task, int rank, const std::string& failure) {
  const auto members = tasks_.find(task);
  if (members == tasks_.end()) return false;
  const auto old_floors = floors();
  const auto retired = remove_live(members->second, rank);
  if (!retired) return false;
  Cursor& cursor = members->second.gone[rank] = *retired;
  cursor.life = failure.empty() ? Life::done : Life::failed;
  if (failure.empty()) {
    return floors() != old_floors || members->second.gone.size() == 1 ||
           members->second.live.size() <= 1;
  }
  lose(cursor.position, failure);
  // The first to fail is the cause; the others were usually taken down with it.
  if (!std::exchange(state.failure->final, true)) state.failure->text = failure;
  return true;
}

void Writers::lose(Step step, const std::string& failure) {
  if (!state.failure) state.failure = {step, failure};
  state.failure->from = std::min(state.failure->from, step);
}

bool Writers::finish(const ClientId& client) {
  const bool is_first = !std::exchange(state.by_hand, true);
  return retire(client.task, client.rank) || is_first;
}

void Writers::close_iteration(const std::string& task) {
  auto& live = tasks_.at(task).live;
  Step next = before_all_steps;
  for (const auto& [number, rank] : live) {
    if (rank.cursor.position >= 0)
      next = std::max({next, rank.cursor.position, rank.cursor.reach + 1});
  }
  for (auto& [number, rank] : live) {
    move(task, rank, next);
    rank = {{Life::live, next, next}, {next}};
  }
}

Step Writers::unfinished(const std::string& task) const {
  const auto& [live, gone, active] = tasks_.at(task);
  Step first = after_all_steps;
  for (const auto& [number, rank] : live) first = std::min(first, rank.cursor.position);
  for (const auto& [number, cursor] : gone) {
    if (cursor.life == Life::failed) first = std::min(first, cursor.position);
  }
  return first;
}

Step Writers::farthest(const std::string& task) const {
  Step last = before_all_steps;
  for (const auto& [number, rank] : tasks_.at(task).live)
    last = std::max(last, rank.cursor.redo_below);
  return last;
}

bool Writers::is_done_with(const std::string& task, Step step) const {
  const auto is_done = [&](const Cursor& cursor) {
    return cursor.life == Life::done || cursor.position + cursor.is_done_with_step > step;
  };
  const auto& [live, gone, active] = tasks_.at(task);
  return std::ranges::all_of(live, [&](const auto& rank) { return is_done(rank.second.cursor); }) &&
         std::ranges::all_of(gone, [&](const auto& rank) { return is_done(rank.second); });
}

void Writers::rewind(const std::string& task, const std::vector<Step>& discarded, bool has_failed) {
  const Step unclosed = has_failed ? std::max<Step>(unfinished(task), 0) : after_all_steps;
  for (const auto& [number, cursor] : remove_task(task)) {
    restore(task, number, rewound(cursor, discarded, unclosed));
  }
  const auto has_failure = [](const auto& members) {
    return std::ranges::any_of(members.second.gone,
                               [](auto& rank) { return rank.second.life == Life::failed; });
  };
  if (std::ranges::none_of(tasks_, has_failure)) state = {.any = true};
}

std::optional<Writers::Cursor> Writers::remove_live(TaskRanks& members, int rank) {
  const auto entry = members.live.extract(rank);
  if (!entry) return std::nullopt;
  watermark_.remove(entry.mapped().cursor.position);
  members.active -= entry.mapped().cursor.position >= 0;
  return std::move(entry.mapped().cursor);
}

ByRank<Writers::Cursor> Writers::remove_task(const std::string& task) {
  TaskRanks& members = tasks_[task];
  while (!members.live.empty()) {
    const int rank = members.live.begin()->first;
    members.gone[rank] = *remove_live(members, rank);
  }
  return std::move(tasks_.extract(task).mapped().gone);
}

std::optional<Writers::Cursor> Writers::cursor(const std::string& task, int rank) const {
  const auto members = tasks_.find(task);
  if (members == tasks_.end()) return std::nullopt;
  const auto& [live, gone, active] = members->second;
  if (const auto found = live.find(rank); found != live.end()) {
    Cursor cursor = found->second.cursor;
    std::tie(cursor.position, cursor.made) = found->second.committed.tied();
    const bool is_there = cursor.position == found->second.cursor.position;
    cursor.boxes.resize(is_there ? std::min<std::size_t>(cursor.boxes.size(), cursor.made) : 0);
    cursor.is_done_with_step = cursor.is_done_with_step && found->second.open_puts == 0;
    return cursor;
  }
  return gone.contains(rank) ? std::optional(gone.at(rank)) : std::nullopt;
}

void Writers::restore(const std::string& task, int rank, const Cursor& cursor) {
  TaskRanks& members = tasks_[task];
  remove_live(members, rank);
  if (cursor.life != Life::live) {
    members.gone[rank] = cursor;
    return;
  }
  members.gone.erase(rank);
  redo_below_ = std::max(redo_below_, cursor.redo_below);
  members.live[rank] = {cursor, {cursor.position, cursor.made}};
  watermark_.add(cursor.position);
  members.active += cursor.position >= 0;
}

Step Writers::floor_in(const Writers& other) const {
  Step lowest = after_all_steps;
  for (const auto& [task, members] : tasks_) {
    for (const auto& [number, rank] : members.live) {
      const Rank* there = other.find({task, number});
      if (rank.cursor.position < 0 && (!there || there->cursor.position < 0)) continue;
      lowest = std::min(lowest, there ? there->cursor.position : before_all_steps);
    }
  }
  return lowest == after_all_steps ? before_all_steps : lowest;
}

void Writers::check_invariants() const {
  std::map<Step, int> ranks_at;
  int ranks = 0;
  for (const auto& [task, members] : tasks_) {
    int active = 0;
    for (const auto& [number, rank] : members.live) {
      HETSTAGE_INVARIANT(!members.gone.contains(number));
      ++ranks_at[rank.cursor.position];
      ++ranks;
      active += rank.cursor.position >= 0;
    }
    HETSTAGE_INVARIANT(active == members.active);
  }
  HETSTAGE_INVARIANT(ranks == watermark_.ranks());
  HETSTAGE_INVARIANT(watermark_.counts() == ranks_at);
}

bool Writers::has_idle_task() const {
  return std::ranges::any_of(tasks_ | std::views::values, [](const TaskRanks& members) {
    return !members.live.empty() && members.gone.empty() && members.active == 0;
  });
}

std::set<std::string> Writers::tasks() const {
  std::set<std::string> names;
  for (const auto& [task, members] : tasks_) {
    if (!members.live.empty()) names.insert(task);
  }
  return names;
}

bool Writers::has_one_task() const {
  return std::ranges::count_if(tasks_,
                               [](auto& members) { return !members.second.live.empty(); }) == 1;
}

std::string Writers::describe_slow_rank(Step step) const {
  const Step lowest = floor();
  if (lowest > step) return {};
  for (const auto& [task, members] : tasks_) {
    std::optional<int> first;
    for (const auto& [number, rank] : members.live) {
      if (rank.cursor.position == lowest) first = std::min(first.value_or(number), number);
    }
    if (!first) continue;
    return text(in_quotes(task), " rank ", *first,
                lowest < 0 ? " has put nothing yet" : text(" is at step ", lowest));
  }
  return {};
}

}  // namespace hetstage::server
