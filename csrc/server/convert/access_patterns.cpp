#include "server/convert/access_patterns.hpp"

namespace hetstage::server {
namespace {

bool among(const std::vector<std::string>& tasks, const std::string& task) {
  return std::ranges::count(tasks, task) > 0;
}

}  // namespace

void Patterns::note(const std::string& variable, const std::string& task, const Recipe& recipe,
                    const Box& box, StepId step, Result result) {
  Known& known = variables_[variable];
  std::string key;
  wire::encode(key, recipe);
  const bool full = known.boxes >= max_boxes;
  if (full && !(known.patterns.contains(key) && known.patterns[key].habits.contains(task))) return;
  Habit& habit = known.patterns.try_emplace(key, Pattern{recipe}).first->second.habits[task];

  const auto same = std::ranges::find(habit.boxes, box, &std::pair<Box, int>::first);
  if (same != habit.boxes.end()) {
    same->second = 0;
  } else if (!full) {
    habit.boxes.emplace_back(box, 0);
    ++known.boxes;
  }

  if (result == Result::hit && habit.last_late != step &&
      std::exchange(habit.last_hit, step) != step) {
    habit.penalty /= 2;
  } else if (result == Result::late && std::exchange(habit.last_late, step) != step) {
    // The first lateness is forgiven: it is often only the first touch of the replica's memory.
    habit.rest = habit.penalty;
    habit.penalty = std::clamp(2 * habit.penalty, 4, max_rest_steps);
  }
}

void Patterns::age(const std::string& variable, const std::vector<std::string>& uninterested) {
  const auto found = variables_.find(variable);
  if (found == variables_.end()) return;
  Known& known = found->second;
  for (auto& [key, pattern] : known.patterns) {
    for (auto& [task, habit] : pattern.habits) {
      if (among(uninterested, task)) continue;
      habit.rest = std::max(habit.rest - 1, 0);
      for (auto& [box, idle_steps] : habit.boxes) ++idle_steps;
      known.boxes -=
          std::erase_if(habit.boxes, [](auto& box) { return box.second > lifetime_steps; });
    }
    std::erase_if(pattern.habits, [](const auto& entry) { return entry.second.boxes.empty(); });
  }
  std::erase_if(known.patterns, [](const auto& entry) { return entry.second.habits.empty(); });
  if (known.patterns.empty()) variables_.erase(found);
}

std::vector<Patterns::Job> Patterns::jobs(const std::string& variable, const Box& block,
                                          const std::vector<std::string>& uninterested) const {
  std::vector<Job> jobs;
  const auto known = variables_.find(variable);
  if (known == variables_.end()) return jobs;
  for (const auto& [key, pattern] : known->second.patterns) {
    std::vector<Box> boxes;
    std::vector<const std::string*> owners;
    for (const auto& [task, habit] : pattern.habits) {
      if (habit.rest > 0 || among(uninterested, task)) continue;
      for (const auto& [box, idle_steps] : habit.boxes) {
        if (box.ndim() != block.ndim() || !box.intersects(block)) continue;
        boxes.push_back(intersection(box, block));
        owners.push_back(&task);
      }
    }
    for (const Box& merged : merge_intersecting(boxes)) {
      Job& job = jobs.emplace_back(Job{pattern.recipe, merged});
      for (std::size_t index = 0; index < boxes.size(); ++index) {
        if (merged.contains(boxes[index])) job.tasks.insert(*owners[index]);
      }
    }
  }
  return jobs;
}

}  // namespace hetstage::server
