#include "server/flow/flow_state.hpp"

#include "base/text.hpp"
#include "server/core/heap_bytes.hpp"

namespace hetstage::server {

Task& FlowState::running_task(const ClientId& client) {
  Task& task = task_table.at(client.task);
  if (task.live.contains(client.rank)) return task;
  throw Error(ErrorCode::workflow,
              text(describe(client), " has ended. Make it wait for the processes that it starts."));
}

Task& FlowState::running_task(RequestKey key, const ClientId& client) {
  check_session(key, client);
  return running_task(client);
}

void FlowState::check_session(RequestKey key, const ClientId& client) const {
  if (!stale_sessions.contains(key.session)) return;
  throw Error(ErrorCode::workflow,
              text("the job of ", describe(client), " has ended. Connect again."));
}

void FlowState::set_state(RequestKey key, OpenPut& put, OpenPut::State state) {
  put.state = state;
  if (state == OpenPut::State::admitted) return put.membership.leave();
  put.membership.take(waiting_puts, {state, put.variable->id, put.writer, put.step}, key);
}

void FlowState::requeue(RequestKey key, OpenRead& read) {
  const auto id = read.arrivals ? read.arrivals->serial : read.variable->id;
  const auto watched = read.arrivals               ? OpenRead::Wait::by_its_loop
                       : read.streams().size() > 1 ? 0
                                                   : id;
  read.membership.take(open_reads,
                       {watched, id, read.task, !read.is_steps(), read.step, read.waiting,
                        read.queried.has_value(), read.delay},
                       key);
}

bool FlowState::is_being_got(const Variable& variable, Step step) const {
  for (auto next = open_reads.lower_bound({variable.id, variable.id});
       next != open_reads.end() && next->first.watched == variable.id;) {
    const OpenRead::Wait& wait = next->first;
    if (wait.is_for_one_step && wait.step == step) {
      if (wait.queried && !wait.waiting) return true;
      ++next;
    } else {
      const bool is_past = wait.is_for_one_step && wait.step > step;
      next = open_reads.lower_bound({variable.id, variable.id, wait.task + is_past, true, step});
    }
  }
  return false;
}

void FlowState::add_writer(Variable& variable, Task& task, const ClientId& client) {
  if (variable.plan) return;
  if (variable.writers.ended()) variable.begin_anew();
  if (!variable.writers.knows(client.task)) {
    for (const auto& [rank, sessions] : task.live) {
      variable.writers.add_writer(client.task, rank);
      const auto closed = task.closed.find(rank);
      if (closed == task.closed.end() || rank == client.rank) continue;
      variable.writers.close({client.task, rank}, closed->second, true);
    }
    note_role(task, variable);
  }
  variable.writers.add_writer(client.task, client.rank);
}

void FlowState::close_step(Variable& variable, Task& task, const ClientId& client, Step step) {
  move_writer(variable, [&] {
    add_writer(variable, task, client);
    variable.writers.close(client, step, !variable.plan);
  });
  if (variable.writers.only(client)) variable.empty_steps.fill(step);
  changes.rank(variable, client.task, client.rank);
}

void FlowState::note_input_released(const ClientId& client, const Reader& reader) {
  const Task& task = task_table.at(client.task);
  if (!reader.declared() || reader.follows_latest()) return;
  if (!task.plan().restarts && !is_persistent()) return;
  for (Variable* variable : task.roles) {
    if (!variable->plan || !variable->writers.find(client)) continue;
    variable->writers.note_input_released(client);
    changes.rank(*variable, client.task, client.rank);
  }
}

void FlowState::note_put_progress(Variable& variable) {
  variable.complete_closed_steps();
  // `progressed` does not cover a `steps` of several names that this one ends, nor staged files.
  must_recheck_reads = must_recheck_reads || variable.writers.ended() || has_file_patterns();
  if (progressed.empty() || progressed.back() != &variable) progressed.push_back(&variable);
}

void FlowState::note_start_or_end(const Task& task) {
  for (Variable* variable : task.roles) {
    if (variable->writers.knows(task.plan().name)) progressed.push_back(variable);
  }
}

void FlowState::note_role(Task& task, Variable& variable) {
  task.roles.insert(&variable);
  changes.all_ranks(variable, task.plan().name, task.plan().ranks);
}

void FlowState::add_streams(const Run::State& run) {
  for (wire::FilePlan plan : run.files) {
    for (auto& writer : plan.writers) task_table.at(writer = qualified(run.name, writer));
    for (auto& [reader, newest, keeps, datasets] : plan.readers) {
      reader.ranks =
          task_table.at(reader.task = qualified(run.name, reader.task)).chosen(reader.ranks);
      check_reader(reader);
    }
    file_streams.emplace_back(run.name, std::move(plan), task_table, is_persistent());
  }
}

FileStream& FlowState::undeclared_files(const std::string& run) {
  for (FileStream& stream : file_streams) {
    if (stream.run == run && !stream.is_declared()) return stream;
  }
  return file_streams.emplace_back(run, wire::FilePlan{}, task_table, is_persistent());
}

void FlowState::warn(const std::string& task, const std::string& topic,
                     const std::string& warning) {
  Run* run = catalog.find_run(task_table.at(task).state.run);
  if (run && run->topics.insert(topic).second) run->warnings.push_back(warning);
}

std::int64_t FlowState::metadata_bytes() const {
  return storage.heap_bytes + catalog.variables.size() * tree_node_bytes<Variable> +
         (changes.journal ? changes.journal->memory_bytes() : 0);
}

void FlowState::sweep() {
  std::set<const Variable*> used(progressed.begin(), progressed.end());
  for (const auto& [name, task] : task_table.tasks()) {
    // The HDF5 connector's session would otherwise stay a writer of every dataset that it has put.
    std::erase_if(task_table.at(name).roles, [&, &name = name, &task = task](Variable* variable) {
      if (!task.state.outside || task.plan().ranks > 1 || !variable->is_spent() ||
          variable->reader(name)) {
        return false;
      }
      variable->writers.retire(name, 0);
      variable->writers.forget(name);
      if (changes.journal) changes.journal->erase(key_of('m', variable->id, name, 0));
      return true;
    });
    used.insert(task.roles.begin(), task.roles.end());
    for (const auto& [label, variable] : task.followed) used.insert(variable);
  }
  for (const auto& [name, run] : catalog.runs) {
    for (const auto& [label, variable] : run.external) used.insert(variable);
  }
  for (const auto& [key, put] : puts) used.insert(put.variable);
  for (const auto& [key, read] : reads) {
    used.insert(read.variable);
    used.insert(read.streams().begin(), read.streams().end());
  }
  for (const auto& loop : arrivals.all()) {
    for (const auto& stream : loop->streams())
      used.insert(stream.variables.begin(), stream.variables.end());
  }
  for (const auto& [key, step] : client_pins) used.insert(step.first);
  catalog.sweep(used);
}

bool VariableOrder::operator()(const Variable* one, const Variable* other) const {
  return one->id < other->id;
}

void FlowState::check_invariants() {
  struct Counts {
    int puts = 0;
    int gets = 0;
    int client_pins = 0;
    int publishing = 0;
  };
  std::map<StepId, Counts> counted;
  std::map<Transaction::Key, int> under_way;
  for (const auto& [key, put] : puts) {
    if (put.transaction != 0) ++under_way[{put.client.task, put.client.rank, put.transaction}];
    if (put.transaction == 0) ++counted[put.step_id].puts;
  }
  for (const auto& [key, transaction] : transactions) {
    HETSTAGE_INVARIANT(transaction.puts_under_way == under_way[key]);
    for (const auto& [block, put] : transaction.puts) {
      ++counted[put.step_id].puts;
      counted[put.step_id].publishing += transaction.state.committed;
    }
  }
  for (const auto& [key, read] : reads) {
    if (read.queried) ++counted[*read.queried].gets;
  }
  for (const auto& [key, step] : client_pins) ++counted[key.second].client_pins;
  for (Variable& variable : variables()) {
    variable.check_invariants();
    for (const auto& [step, state] : variable.steps) {
      const Counts& counts = counted[state.id];
      HETSTAGE_INVARIANT(state.open_puts == counts.puts + state.discards);
      HETSTAGE_INVARIANT(state.publishing == counts.publishing);
      HETSTAGE_INVARIANT(state.client_pins == counts.client_pins);
      // Comparisons pin steps too, and so does a recovery.
      HETSTAGE_INVARIANT(state.open_gets >= counts.gets + counts.client_pins);
    }
  }
}

void check_reader(const wire::ReaderPlan& plan) {
  if (plan.every >= 1 && plan.queue >= 1 && plan.window >= 0 &&
      std::max({plan.every, plan.queue, plan.window}) <= max_extent) {
    return;
  }
  throw Error(ErrorCode::invalid, "`every` and `queue` are from 1 to 2**60, `window` from 0.");
}

void check_step(Step step) {
  if (step >= 0 && step <= max_extent) return;
  throw Error(ErrorCode::invalid, "a step is an integer from 0 to 2**60.");
}

}  // namespace hetstage::server
