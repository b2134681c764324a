#include "server/flow/files/flushed_steps.hpp"

#include <ranges>

namespace hetstage::server {
namespace {

/// How many states of a growing dataset stay for a late reader. They share their elements.
constexpr std::size_t max_unawaited_states = 1024;

/// How many states after `step` have been overwritten, and so take memory only for followers.
std::int64_t count_overwritten(const std::deque<Snapshot>& history, Step step) {
  const auto next = std::ranges::upper_bound(history, step, {}, &Snapshot::step);
  const auto is_freed = [](const Snapshot& state) { return state.source->is_freed; };
  return std::partition_point(next, history.end(), is_freed) - next;
}

/// `every` and `share` count files, not flushes.
wire::ReaderPlan for_flushes(wire::ReaderPlan plan, bool latest) {
  plan.every = 1;
  plan.share.clear();
  plan.latest = plan.latest || latest;
  if (plan.latest) plan.queue = 0;
  return plan;
}

}  // namespace

FlushedSteps::Follower::Follower(wire::ReaderPlan plan, bool latest)
    : reader(for_flushes(std::move(plan), latest), 0, true) {}

void FlushedSteps::add(std::map<std::string, Snapshot> datasets) {
  last_ += std::ranges::any_of(datasets | std::views::keys, [&](const std::string& name) {
    return has(name) && history_.at(name).back().step == last_;
  });
  for (auto& [name, state] : datasets) {
    state.step = last_;
    if (has(name)) with_several_.insert(name);
    history_[name].push_back(std::move(state));
  }
}

const Snapshot* FlushedSteps::at(const History& history, Step step) {
  const auto found = std::ranges::lower_bound(history, step, {}, &Snapshot::step);
  return found != history.end() && found->step == step ? &*found : nullptr;
}

std::optional<Step> FlushedSteps::peek(const Loop& loop, Step after, bool latest) const {
  // A task's slower ranks get what its fastest has chosen.
  const Follower& follower = followers.at(loop);
  const auto chosen = follower.offered.upper_bound(after);
  if (chosen != follower.offered.end()) return chosen->first;
  if (!std::ranges::all_of(loop.second, [&](auto& name) { return has(name); })) return std::nullopt;
  const History& history = history_.at(loop.second.front());
  const auto is_in_all = [&](const Snapshot& state) {
    return std::ranges::all_of(loop.second,
                               [&](auto& name) { return at(history_.at(name), state.step); });
  };
  const auto first_of = [&](const auto& states) -> std::optional<Step> {
    const auto found = std::ranges::find_if(states, is_in_all);
    return found == states.end() ? std::nullopt : std::optional(found->step);
  };
  const std::ranges::subrange rest(std::ranges::upper_bound(history, after, {}, &Snapshot::step),
                                   history.end());
  return latest ? first_of(rest | std::views::reverse) : first_of(rest);
}

void FlushedSteps::offer(const Loop& loop, int rank, Step after, Step step) {
  Follower& follower = followers.at(loop);
  if (const auto [entry, is_new] = follower.offered.try_emplace(step); is_new) {
    for (const auto& name : loop.second) entry->second[name] = *at(history_.at(name), step);
  }
  auto& [reader, offered] = follower;
  reader.move_on(rank, after);
  reader.offer(rank, step);
  offered.erase(offered.begin(), offered.upper_bound(reader.released()));
}

const Snapshot* FlushedSteps::find(const std::string& task, const std::string& name,
                                   Step step) const {
  for (const auto& [loop, follower] : followers) {
    const auto entry = follower.offered.find(step);
    if (loop.first != task || entry == follower.offered.end()) continue;
    if (entry->second.contains(name)) return &entry->second.at(name);
  }
  return has(name) ? at(history_.at(name), step) : nullptr;
}

bool FlushedSteps::has_offered_to(const std::string& task) const {
  return std::ranges::any_of(followers, [&](const auto& entry) {
    return entry.first.first == task && !entry.second.offered.empty();
  });
}

bool FlushedSteps::has_offered_all_to(const std::string& task) const {
  return std::ranges::any_of(followers, [&](const auto& entry) {
    const auto& [loop, follower] = entry;
    return loop.first == task && !follower.offered.empty() &&
           !peek(loop, follower.reader.frontier(), false);
  });
}

void FlushedSteps::forget(const std::string& task) {
  std::erase_if(followers, [&](const auto& entry) { return entry.first.first == task; });
}

void FlushedSteps::update(std::vector<FollowerRecord>& records) const {
  std::erase_if(records, [](const FollowerRecord& record) { return !record.is_lost; });
  for (const auto& [loop, follower] : followers) {
    Step last = -1;
    for (const std::string& name : loop.second) {
      if (has(name)) last = std::max(last, history_.at(name).back().step);
    }
    records.push_back(
        {loop.first, loop.second, last, !follower.offered.empty(), follower.reader.lossy()});
  }
}

std::vector<std::string> FlushedSteps::full_queues() const {
  std::vector<std::string> tasks;
  for (const auto& [loop, follower] : followers) {
    const Reader& reader = follower.reader;
    const auto is_full = [&](const std::string& name) {
      return has(name) && queue_rules::is_full(reader.plan(), count_overwritten(history_.at(name),
                                                                                reader.reached()));
    };
    if (!reader.lossy() && std::ranges::any_of(loop.second, is_full)) tasks.push_back(loop.first);
  }
  return tasks;
}

bool FlushedSteps::is_awaited(const std::string& name, const History& history) const {
  return std::ranges::any_of(followers, [&](const auto& entry) {
    const auto& [loop, follower] = entry;
    const Reader& reader = follower.reader;
    return history.front().step > reader.reached() && std::ranges::count(loop.second, name) > 0 &&
           (!reader.lossy() ||
            queue_rules::excess(reader.plan(), count_overwritten(history, reader.reached())) == 0);
  });
}

void FlushedSteps::trim() {
  std::erase_if(with_several_, [&](const std::string& name) {
    History& history = history_.at(name);
    while (history.size() > 1 &&
           (history.front().source->is_freed || history.size() > max_unawaited_states) &&
           !is_awaited(name, history)) {
      history.pop_front();
    }
    return history.size() == 1;
  });
}

}  // namespace hetstage::server
