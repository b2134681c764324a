#include "server/flow/tasks/task_table.hpp"

#include <numeric>

#include "base/text.hpp"

namespace hetstage::server {
namespace {

constexpr int max_ranks = 1 << 20;

}  // namespace

void Task::revive() {
  for (int rank = 0; rank < plan().ranks; ++rank) live.emplace(rank, 0);
}

std::vector<int> Task::chosen(std::vector<int> ranks) const {
  if (ranks.empty()) {
    ranks.resize(plan().ranks);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  std::ranges::sort(ranks);
  if (ranks.front() >= 0 && ranks.back() < plan().ranks) return ranks;
  throw Error(ErrorCode::invalid, text("task ", in_quotes(plan().name), " has no such rank."));
}

Task& TaskTable::add(Task::State state) {
  if (const int ranks = state.plan.ranks; ranks < 1 || ranks > max_ranks) {
    throw Error(ErrorCode::invalid,
                text("a task has 1 to ", max_ranks, " ranks, not ", ranks, "."));
  }
  if (state.number == 0) state.number = last_number_ + 1;
  skip_to(state.number);
  Task& task = tasks_[state.plan.name];
  by_number_.erase(task.state.number);
  by_number_[state.number] = &task;
  task.state = std::move(state);
  task.revive();
  return task;
}

void TaskTable::remove(const std::string& task) {
  if (const auto removed = tasks_.extract(task)) by_number_.erase(removed.mapped().state.number);
}

Task& TaskTable::join(const ClientId& client, const std::string& run) {
  if (client.outside && !tasks_.contains(client.task)) {
    add({.plan = {client.task, client.ranks}, .run = run, .outside = true});
  }
  Task& task = at(client.task);
  const int ranks = task.plan().ranks;
  // An outside rank may come back after it was given up.
  const bool is_member =
      client.outside ? client.rank >= 0 && client.rank < ranks : task.live.contains(client.rank);
  if (client.ranks != ranks || !is_member) {
    throw Error(
        ErrorCode::workflow,
        text(describe(client), " of ", client.ranks, " is not a running rank of that task, which ",
             "has ", ranks, ". Connect from the processes that the workflow starts."));
  }
  task.state.started = true;
  ++task.live[client.rank];
  task.connected.insert(client.rank);
  return task;
}

bool TaskTable::leave(const ClientId& client) {
  const auto task = tasks_.find(client.task);
  if (task == tasks_.end()) return false;
  const auto rank = task->second.live.find(client.rank);
  return rank != task->second.live.end() && rank->second > 0 && --rank->second == 0;
}

void TaskTable::forget_process(const std::string& process) {
  for (auto& [name, task] : tasks_) {
    for (auto& [rank, processes] : task.processes) processes.erase(process);
  }
}

Task& TaskTable::at(const std::string& name) {
  const auto task = tasks_.find(name);
  if (task != tasks_.end()) return task->second;
  throw Error(ErrorCode::workflow, text("the service knows no task ", in_quotes(name),
                                        ". Unset HETSTAGE_TASK to connect from outside."));
}

const Task* TaskTable::find(const std::string& name) const {
  const auto task = tasks_.find(name);
  return task == tasks_.end() ? nullptr : &task->second;
}

const Task* TaskTable::find(std::uint32_t number) const {
  const auto task = by_number_.find(number);
  return task == by_number_.end() ? nullptr : task->second;
}

std::vector<std::string> TaskTable::of_run(const std::string& run) const {
  std::vector<std::string> names;
  for (const auto& [name, task] : tasks_) {
    if (!task.state.outside && task.state.run == run) names.push_back(name);
  }
  return names;
}

bool TaskTable::take_turns(const std::string& name, const std::string& other) const {
  const Task* one = find(name);
  if (!one || one->plan().loop.empty()) return false;
  const Task* two = find(other);
  return two && two->plan().loop == one->plan().loop;
}

bool TaskTable::comes_after(const std::string& name, const std::string& other) const {
  std::vector<std::string> reached{name};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    const Task* task = find(reached[next]);
    if (!task || task->state.started) continue;
    if (take_turns(reached[next], other)) return true;
    for (const auto& earlier : task->plan().after) {
      if (earlier == other) return true;
      if (std::ranges::count(reached, earlier) == 0) reached.push_back(earlier);
    }
  }
  return false;
}

}  // namespace hetstage::server
