#include "server/convert/access_patterns.hpp"

namespace hetstage::server {
namespace {

bool among(const std::vector<std::string>& tasks, const std::string& task) {
  return std::ranges::count(tasks, task) > 0;
}

}  // namespace

void AccessPatterns::note(const std::string& variable, const std::string& task,
                          const Transform& transform, const Box& box, StepId step, Result result) {
  VariablePatterns& known = variables_[variable];
  std::string key;
  wire::encode(key, transform);
  const bool full = known.boxes >= max_boxes;
  if (full && !(known.patterns.contains(key) && known.patterns[key].histories.contains(task)))
    return;
  TaskHistory& history =
      known.patterns.try_emplace(key, Pattern{transform}).first->second.histories[task];

  const auto same = std::ranges::find(history.boxes, box, &std::pair<Box, int>::first);
  if (same != history.boxes.end()) {
    same->second = 0;
  } else if (!full) {
    history.boxes.emplace_back(box, 0);
    ++known.boxes;
  }

  if (result == Result::hit && history.last_late != step &&
      std::exchange(history.last_hit, step) != step) {
    history.penalty /= 2;
  } else if (result == Result::late && std::exchange(history.last_late, step) != step) {
    // Exponential back-off. The first late one is free: it is often just a first touch of memory.
    history.rest = history.penalty;
    history.penalty = std::clamp(2 * history.penalty, 4, max_rest_steps);
  }
}

void AccessPatterns::age(const std::string& variable,
                         const std::vector<std::string>& uninterested) {
  const auto found = variables_.find(variable);
  if (found == variables_.end()) return;
  VariablePatterns& known = found->second;
  for (auto& [key, pattern] : known.patterns) {
    for (auto& [task, history] : pattern.histories) {
      if (among(uninterested, task)) continue;
      history.rest = std::max(history.rest - 1, 0);
      for (auto& [box, idle_steps] : history.boxes) ++idle_steps;
      known.boxes -=
          std::erase_if(history.boxes, [](auto& box) { return box.second > lifetime_steps; });
    }
    std::erase_if(pattern.histories, [](const auto& entry) { return entry.second.boxes.empty(); });
  }
  std::erase_if(known.patterns, [](const auto& entry) { return entry.second.histories.empty(); });
  if (known.patterns.empty()) variables_.erase(found);
}

std::vector<AccessPatterns::Job> AccessPatterns::jobs(
    const std::string& variable, const Box& block,
    const std::vector<std::string>& uninterested) const {
  std::vector<Job> jobs;
  const auto known = variables_.find(variable);
  if (known == variables_.end()) return jobs;
  for (const auto& [key, pattern] : known->second.patterns) {
    std::vector<Box> boxes;
    std::vector<const std::string*> owners;
    for (const auto& [task, history] : pattern.histories) {
      if (history.rest > 0 || among(uninterested, task)) continue;
      for (const auto& [box, idle_steps] : history.boxes) {
        if (box.ndim() != block.ndim() || !box.intersects(block)) continue;
        boxes.push_back(intersection(box, block));
        owners.push_back(&task);
      }
    }
    for (const Box& merged : merge_intersecting(boxes)) {
      Job& job = jobs.emplace_back(Job{pattern.transform, merged});
      for (std::size_t index = 0; index < boxes.size(); ++index) {
        if (merged.contains(boxes[index])) job.tasks.insert(*owners[index]);
      }
    }
  }
  return jobs;
}

}  // namespace hetstage::server
