#include "server/flow/waits/wait_graph.hpp"

#include <algorithm>
#include <vector>

namespace hetstage::server {

bool WaitGraph::waits_for(const std::string& waiter, const std::string& provider) const {
  TaskSet seen;
  for (std::vector<const std::string*> open{&waiter}; !open.empty();) {
    const auto edges = edges_.find(*open.back());
    open.pop_back();
    if (edges == edges_.end()) continue;
    for (const auto& next : edges->second) {
      if (next == provider) return true;
      if (seen.insert(next).second) open.push_back(&next);
    }
  }
  return false;
}

TaskSet WaitGraph::deadlocked(TaskSet blocked) const {
  const auto can_proceed = [&](const std::string& task) {
    const auto edges = edges_.find(task);
    return edges == edges_.end() || edges->second.empty() ||
           !std::ranges::all_of(edges->second,
                                [&](auto& other) { return blocked.contains(other); });
  };
  for (auto hopeful = blocked.end();
       (hopeful = std::ranges::find_if(blocked, can_proceed)) != blocked.end();) {
    blocked.erase(hopeful);
  }
  std::erase_if(blocked, [&](const std::string& task) { return !waits_for(task, task); });
  return blocked;
}

}  // namespace hetstage::server
