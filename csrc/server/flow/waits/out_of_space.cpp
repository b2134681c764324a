#include "server/flow/waits/out_of_space.hpp"

#include <ranges>

#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

bool all_await_each_other(const FlowState& flow) {
  const auto& queues = flow.waiting_puts;
  const auto first = queues.lower_bound({OpenPut::State::out_of_space});
  std::vector<std::pair<const Variable*, Step>> awaited;
  for (const auto& [wait, waiters] : QueueHeads(flow, OpenPut::State::out_of_space)) {
    const OpenPut& put = flow.puts.at(waiters.front());
    const auto step = last_incomplete_before(put);
    if (!step) return false;
    awaited.emplace_back(put.variable, *step);
  }
  const auto can_go_on = [&](const std::string& name, int rank) {
    const Task* task = flow.task_table.find(name);
    const auto is_its = [&](RequestKey key) {
      const ClientId& client = flow.puts.at(key).client;
      return client.rank == rank && client.task == name;
    };
    return !(task && task->has_left(rank)) &&
           std::none_of(first, queues.end(), [&](const auto& waiters) {
             return std::ranges::any_of(waiters.second, is_its);
           });
  };
  return std::ranges::none_of(awaited, [&](const auto& entry) {
    return entry.first->writers.any_at_or_before(entry.second, can_go_on);
  });
}

bool drop_for_room(FlowState& flow) {
  bool any = false;
  for (Variable& variable : flow.variables()) {
    if (variable.kept()) continue;
    const auto before = variable.steps.size();
    for (auto& [task, reader] : variable.readers) {
      if (reader.declared() && reader.lossy() && reader.running) variable.drop_oldest(reader, 1);
      if (!reader.declared())
        variable.update(reader, [&, &reader = reader] { reader.release_requested(); });
    }
    any = variable.released.reduce_to_digests() || any || variable.steps.size() < before;
  }
  return any;
}

bool SpaceForecast::may_get_space(const OpenPut& put, const std::vector<ClientId>& viewers) {
  const std::string& writer = put.client.task;
  const auto [known, is_new] = will_free_.try_emplace({writer, put.step_id});
  if (is_new) known->second = will_free(put);
  // An outside client may keep a view for ever, so nobody waits for it.
  return known->second || std::ranges::any_of(viewers, [&](const ClientId& client) {
           return !client.outside && can_go_on(client.task, client.rank, writer);
         });
}

SpaceForecast::Ranks SpaceForecast::stuck_on(const std::string& writer) const {
  const WaitGraph graph = wait_graph(flow_);
  std::map<std::string, bool> needs{{writer, true}};
  const auto needs_writer = [&](const std::string& task) {
    const auto [known, is_new] = needs.try_emplace(task);
    if (is_new)
      known->second = graph.waits_for(task, writer) && is_blocked(flow_, task, /*or_left=*/true);
    return known->second;
  };
  Ranks stuck;
  for_each_wait(flow_, [&](RequestKey, const auto& wait) {
    if (wait.client.task != writer && wait.wait_mode.stuck() &&
        std::ranges::all_of(providers(flow_, wait), needs_writer)) {
      stuck.emplace(wait.client.task, wait.client.rank);
    }
  });
  std::vector<std::string> held_up;
  std::ranges::copy_if(flow_.task_table.tasks() | std::views::keys, std::back_inserter(held_up),
                       needs_writer);
  for (const auto& [name, task] : flow_.task_table.tasks()) {
    const auto must_end_first = [&, &name = name](const std::string& other) {
      return flow_.task_table.comes_after(name, other);
    };
    if (std::ranges::none_of(held_up, must_end_first)) continue;
    for (const int rank : task.live | std::views::keys) stuck.emplace(name, rank);
  }
  return stuck;
}

bool SpaceForecast::can_go_on(const std::string& task, int rank, const std::string& writer) {
  const Task* known = flow_.task_table.find(task);
  if (!known || !known->live.contains(rank) || task == writer) return false;
  const auto [stuck, is_new] = stuck_.try_emplace(writer);
  if (is_new) stuck->second = stuck_on(writer);
  return !stuck->second.contains({task, rank});
}

bool SpaceForecast::will_free(const OpenPut& put) {
  const auto will_release = [&](const auto& entry, Step step) {
    const auto& [task, reader] = entry;
    return std::ranges::all_of(reader.plan().ranks, [&, &task = task, &reader = reader](int rank) {
      return !reader.holds(step, rank) || can_go_on(task, rank, put.client.task);
    });
  };
  for (const Variable& variable : flow_.variables()) {
    if (variable.kept() || variable.plan->readers.empty()) continue;
    for (const auto& [step, state] : variable.steps) {
      if (state.admitted && state.client_pins == 0 && !variable.is_among_last(step) &&
          (state.has_blocks || state.id != put.step_id) &&
          std::ranges::all_of(variable.readers, [&, step = step](const auto& reader) {
            return will_release(reader, step);
          })) {
        return true;
      }
    }
  }
  for (const FileStream& stream : flow_.file_streams) {
    for (const auto& [id, version] : stream.versions) {
      bool will_go = version.is_closed() && !version.reserved && !stream.plan.keep_all &&
                     !stream.plan.readers.empty() &&
                     (stream.is_held(version) || !stream.is_unread_output(version));
      for (std::size_t reader = 0; will_go && reader < stream.plan.readers.size(); ++reader) {
        const auto& [plan, newest, keeps, datasets] = stream.plan.readers[reader];
        const bool is_stuck = flow_.task_table.find(plan.task)->state.started
                                  ? is_blocked(flow_, plan.task)
                                  : !flow_.task_table.find(plan.task)->plan().after.empty();
        will_go = !stream.holds(reader, version) ||
                  !(newest || is_stuck || stream.is_written_by(plan.task));
      }
      if (will_go) return true;
    }
  }
  return false;
}

}  // namespace hetstage::server
