#include "server/flow/waits/waits.hpp"

#include "base/text.hpp"

namespace hetstage::server {
namespace {

/// Whether only an answer can end the wait. A read that an alarm will retry is not stuck.
bool is_stuck(const OpenPut& put) { return put.wait_mode.stuck(); }
bool is_stuck(const OpenFileCall& call) { return call.wait_mode.stuck(); }
bool is_stuck(const OpenRead& read) {
  bool stuck = read.wait_mode.stuck();
  read.for_each_awaited([&](const Variable& variable) {
    stuck = stuck && variable.idle_ranks_noticed == variable.idle_ranks_accepted;
  });
  return stuck;
}

/// The tasks that keep one from starting.
TaskSet predecessors(const FlowState& flow, const Task& task) {
  TaskSet tasks;
  for (const auto& earlier : task.plan().after) {
    const Task* other = flow.task_table.find(earlier);
    if (other && !other->ended()) tasks.insert(earlier);
  }
  if (task.plan().loop.empty()) return tasks;
  for (const auto& [name, other] : flow.task_table.tasks()) {
    // In a loop, a task also waits for those that have not had their first turn.
    const bool is_due = !task.state.last && other.state.last && !other.state.started;
    if ((other.state.in_job || is_due) && !other.ended() && other.plan().loop == task.plan().loop) {
      tasks.insert(name);
    }
  }
  return tasks;
}

/// Their names, or the first few of a large ensemble's.
std::string listed(const TaskSet& tasks) {
  constexpr std::size_t most = 8;
  if (tasks.size() <= most) return hetstage::listed(tasks);
  const TaskSet first(tasks.begin(), std::next(tasks.begin(), most - 1));
  return text(hetstage::listed(first), " and ", tasks.size() - first.size(), " more");
}

/// By seat group, the tasks that have a seat.
std::map<std::string, TaskSet> seated_tasks(const FlowState& flow) {
  std::map<std::string, TaskSet> seated;
  for (const auto& [name, task] : flow.task_table.tasks()) {
    if (!task.plan().seat_group.empty() && task.state.started && !task.ended())
      seated[task.plan().seat_group].insert(name);
  }
  return seated;
}

/// Adds a wait to the graph, and those of the providers that have no seat yet. One that has no
/// predecessor waits for the seated tasks of its group. Thousands may, so one stands for all.
void add_wait(WaitGraph& graph, const FlowState& flow, std::map<std::string, TaskSet>& seated,
              const std::string& waiter, TaskSet providers) {
  std::set<std::string> queues;
  std::erase_if(providers, [&](const std::string& name) {
    const Task* task = flow.task_table.find(name);
    if (!task || task->state.started || task->plan().seat_group.empty()) return false;
    TaskSet earlier = predecessors(flow, *task);
    if (earlier.empty() && !queues.insert(task->plan().seat_group).second) return true;
    if (graph.has_waits(name)) return false;
    graph.add(name, earlier.empty() ? seated[task->plan().seat_group] : TaskSet{});
    add_wait(graph, flow, seated, name, std::move(earlier));
    return false;
  });
  graph.add(waiter, providers);
}

/// Calls `visit` with one waiting read for each task and variable that has any.
template <class Visit>
void for_each_waiting_group(const FlowState& flow, const Visit& visit) {
  const auto& queues = flow.open_reads;
  for (auto next = queues.begin(); next != queues.end();) {
    const OpenRead::Wait& wait = next->first;
    if (wait.waiting) visit(flow.reads.at(next->second.front()));
    next = wait.waiting ? queues.lower_bound({wait.watched, wait.variable, wait.task + 1})
                        : std::next(next);
  }
}

}  // namespace

std::optional<Step> last_incomplete_before(const OpenPut& put) {
  const Variable& variable = *put.variable;
  if (variable.kept() || variable.writers.only(put.client)) return std::nullopt;
  const auto end = std::make_reverse_iterator(variable.steps.lower_bound(put.step));
  const auto found = std::find_if(end, variable.steps.rend(), [&](const auto& entry) {
    return !entry.second.complete && !variable.closed(entry.first);
  });
  return found == variable.steps.rend() ? std::nullopt : std::optional(found->first);
}

Readers full_queues(const OpenPut& put) {
  Readers full;
  for (auto& [task, reader] : put.variable->readers) {
    if (reader.declared() && queue_rules::holds_writers_back(reader.plan(), reader.running) &&
        reader.wants(put.step) && put.step > reader.reached() && put.variable->queue_full(reader)) {
      full.push_back(&reader);
    }
  }
  return full;
}

bool is_waiting(const FlowState& flow, const Reader& reader) {
  bool waits = !flow.file_calls.empty() || !flow.task_table.find(reader.plan().task)->state.started;
  for (const auto& [wait, waiters] : QueueHeads(flow)) waits = waits || wait.writer == reader.task;
  for_each_waiting_group(flow,
                         [&](const OpenRead& read) { waits = waits || read.task == reader.task; });
  return waits;
}

TaskSet providers(const FlowState& flow, const OpenPut& put) {
  TaskSet tasks;
  if (put.state == OpenPut::State::throttled) {
    for (const Reader* reader : full_queues(put)) tasks.insert(reader->plan().task);
    return tasks;
  }
  for (const Variable& variable : flow.variables()) {
    if (variable.kept() || variable.steps.empty()) continue;
    for (const auto& [task, reader] : variable.readers) {
      // A reader from outside has nothing to free: `drop_for_room` takes its steps away.
      const Task& holder = *flow.task_table.find(task);
      if (!reader.ended() && !holder.ended() && !holder.state.outside) tasks.insert(task);
    }
  }
  return tasks;
}

TaskSet providers(const FlowState& flow, const OpenRead& read) {
  if (read.file_wait) return read.file_wait->providers;
  TaskSet tasks;
  const Variable* unclaimed = nullptr;  // Any task of its run may put it.
  read.for_each_awaited([&](const Variable& variable) {
    TaskSet writers = variable.writers.tasks();
    if (!variable.plan && !variable.external && writers.empty()) unclaimed = &variable;
    tasks.merge(writers);
  });
  if (!unclaimed) return tasks;
  for (const auto& name : flow.task_table.of_run(unclaimed->run)) {
    if (!flow.task_table.find(name)->ended()) tasks.insert(name);
  }
  return tasks;
}

WaitGraph wait_graph(const FlowState& flow) {
  WaitGraph graph;
  auto seated = seated_tasks(flow);
  const auto add = [&](const auto& wait) {
    add_wait(graph, flow, seated, wait.client.task, providers(flow, wait));
  };
  for (const auto& [wait, waiters] : QueueHeads(flow)) {
    const OpenPut& put = flow.puts.at(waiters.front());
    add(put);
    if (put.state != OpenPut::State::out_of_space || !last_incomplete_before(put)) continue;
    TaskSet slower = put.variable->writers.tasks();
    slower.erase(put.client.task);
    add_wait(graph, flow, seated, put.client.task, std::move(slower));
  }
  for_each_waiting_group(flow, add);
  for (const auto& [key, call] : flow.file_calls) {
    if (call.wait) add(call);
  }
  for (const auto& [name, task] : flow.task_table.tasks()) {
    if (!task.state.started && task.plan().seat_group.empty())
      add_wait(graph, flow, seated, name, predecessors(flow, task));
  }
  return graph;
}

void warn_of_overflow(FlowState& flow, Variable& variable, Reader& reader) {
  const std::string& task = reader.plan().task;
  if (variable.kept() || !reader.is_over_limit(std::ssize(variable.queue_of(reader).steps))) return;
  const Variable* awaited = nullptr;
  bool awaits_this = false;
  for_each_waiting_group(flow, [&](const OpenRead& read) {
    if (read.task != reader.task) return;
    read.for_each_awaited([&](const Variable& one) {
      awaited = &one;
      awaits_this = awaits_this || awaited == &variable;
    });
  });
  const auto warn = [&](const auto&... cause_and_remedy) {
    flow.warn(task, text("pile-up of ", variable.name, " in ", task),
              text("steps of ", in_quotes(variable.name), " pile up past its `queue`, because ",
                   cause_and_remedy...));
  };
  const auto& [oldest, state] = *variable.steps.find(*reader.queue.steps.begin());
  if (awaited && !awaits_this) {
    warn(in_quotes(task), " waits for ", in_quotes(awaited->name), " instead of reading them. If ",
         "it does not need them, take the name out of its `reads`; if it does, follow both names ",
         "in one `steps`, and write them in `stage.step` blocks.");
  } else if (awaited && state.complete && variable.writers.has_idle_task()) {
    warn(variable.writers.describe_slow_rank(oldest),
         ", and may still put an earlier step. Number the steps ",
         "without gaps, or have that task call `finish`.");
  } else if (awaited && state.transactional && state.is_covered() && !variable.closed(oldest)) {
    warn("not all its writers have closed step ", oldest, ": ",
         variable.writers.describe_slow_rank(oldest),
         ". Let every rank enter each `stage.step` block, or name the `ranks` in `writes`.");
  }
}

bool is_blocked(const FlowState& flow, const std::string& name, bool or_left) {
  const Task* task = flow.task_table.find(name);
  if (!task || task->ended()) return false;
  if (!task->state.started) return true;
  std::map<int, int> waits;
  for_each_wait(flow, [&](RequestKey, const auto& wait) {
    if (wait.client.task == name && is_stuck(wait)) ++waits[wait.client.rank];
  });
  return std::ranges::all_of(task->live, [&](const auto& entry) {
    const auto [rank, sessions] = entry;
    const auto own = task->processes.find(rank);
    const int processes = own == task->processes.end() ? 0 : std::ssize(own->second);
    return waits[rank] >= std::max({sessions, processes, 1}) || (or_left && task->has_left(rank));
  });
}

std::string describe_put(const Variable& variable, Step step, OpenPut::State state,
                         const TaskSet& providers) {
  const auto what = text("waits to put step ", step, " of ", in_quotes(variable.name));
  const auto tasks = listed(providers);
  if (state == OpenPut::State::throttled) return text(what, ": the queue of ", tasks, " is full");
  return text(what, ": staging is full", tasks.empty() ? "" : " of steps held by " + tasks);
}

std::string describe_read(const Variable& variable, std::optional<Step> step,
                          const TaskSet& providers) {
  return text("waits for ", step ? text("step ", *step) : "the next step", " of ",
              in_quotes(variable.name), variable.plan ? " from " + listed(providers) : "");
}

std::string describe(const FlowState& flow, const OpenPut& put) {
  return describe_put(*put.variable, put.step, put.state, providers(flow, put));
}

std::string describe(const FlowState& flow, const OpenRead& read) {
  if (read.file_wait) return read.file_wait->text;
  std::set<std::string> names;
  read.for_each_awaited([&](const Variable& one) { names.insert(one.name); });
  if (names.size() > 1) return "waits for the next step of any of " + listed(names);
  const Variable& variable = *read.variable;
  const auto what =
      describe_read(variable, read.is_steps() ? std::nullopt : std::optional(read.step),
                    variable.plan ? providers(flow, read) : TaskSet{});
  if (variable.plan) return what;
  if (variable.external) return what + " from outside the workflow";
  return what + (flow.catalog.find_run(variable.run) ? ", which no task declares" : "");
}

void sort_waits(std::vector<wire::WaitStatus>& waits) {
  std::ranges::sort(waits, {}, [](auto& wait) { return std::tie(wait.task, wait.rank, wait.id); });
}

void report_waits(const FlowState& flow, const std::string& run, wire::Status& status) {
  for_each_wait(flow, [&](RequestKey key, const auto& wait) {
    const Task* task = flow.task_table.find(wait.client.task);
    if (!run.empty() && (!task || task->state.run != run)) return;
    status.waits.push_back(
        {wait_id(key), unqualified(run, wait.client.task), wait.client.rank, describe(flow, wait)});
  });
  sort_waits(status.waits);
  TaskSet blocked;
  for (const auto& [name, task] : flow.task_table.tasks()) {
    if (!task.state.outside && is_blocked(flow, name)) blocked.insert(name);
  }
  for (const auto& key : wait_graph(flow).deadlocked(blocked)) {
    const Task& task = *flow.task_table.find(key);
    if (!run.empty() && task.state.run != run) continue;
    const std::string name = unqualified(run, key);
    const auto wait = std::ranges::find(status.waits, name, &wire::WaitStatus::task);
    const TaskSet earlier = predecessors(flow, task);
    status.deadlock.push_back(text("task ", in_quotes(name), " ",
                                   wait != status.waits.end() ? wait->text
                                   : earlier.empty() ? "starts when a copy ends; raise `at_once`"
                                                     : "starts after " + listed(earlier)));
  }
}

}  // namespace hetstage::server
