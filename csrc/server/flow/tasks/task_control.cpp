#include "server/flow/tasks/task_control.hpp"

#include "base/text.hpp"

namespace hetstage::server {
namespace {

std::vector<int> live_ranks(const Task& task) {
  const auto ranks = task.live | std::views::keys;
  return {ranks.begin(), ranks.end()};
}

ClientId rank_of(const Task& task, int rank) {
  return {task.plan().name, rank, task.plan().ranks, task.state.outside};
}

}  // namespace

void TaskControl::handle(const From<wire::Hello>& request) {
  Task& task = flow_.task_table.join(request.client, request.body.run);
  const auto& served = request.body.proxy_for;
  std::string owner = served ? qualified(task.state.run, served->task) : "";
  if (!flow_.task_table.find(owner)) owner = request.client.task;
  flow_.task_table.at(owner).sessions.insert(request.key.session);
  flow_.changes.task(request.client.task);
  joined_[request.key.session] = std::move(owner);
  const bool takes_loans = !flow_.is_persistent() && !task.plan().restarts;
  const bool has_window = std::ranges::any_of(task.roles, [&](Variable* variable) {
    const Reader* reader = variable->reader(request.client.task);
    return reader && reader->plan().window > 0;
  });
  flow_.mail.answer(request.key,
                    wire::Welcome{.takes_loans = takes_loans, .has_window = has_window});
}

void TaskControl::handle(const From<wire::Declare>& request) {
  const auto& [key, client, plans] = request;
  const std::string name = flow_.task_table.at(client.task).state.run;
  Run* run = flow_.catalog.find_run(name);
  if (name.empty() == flow_.is_persistent()) {
    throw Error(ErrorCode::workflow,
                "only a run on a persistent service has a name, and each has.");
  }
  if (run && !name.empty() && run->state.launcher == client.task) {
    return flow_.mail.answer(key, wire::Done{});
  }
  if (run && (!run->suspended() || !plans.finished)) {
    throw Error(ErrorCode::workflow, name.empty() ? "the service already runs a workflow. Start "
                                                    "another service."
                                                  : "the run is still going on. Wait for its end.");
  }
  if (!run && plans.finished) {
    throw Error(ErrorCode::workflow,
                "the service no longer knows this run: it has finished, or has been deleted or "
                "lost. Run the workflow anew.");
  }
  if (run) {
    resume(*run, plans);
  } else {
    // This is what can fail, and so it comes before anything is changed.
    for (const auto& plan : plans.variables) {
      if (plan.external && !name.empty()) flow_.catalog.shared(plan.name);
    }
    run = &(flow_.catalog.runs[name] = {{name, plans.tasks, plans.variables}});
    for (wire::TaskPlan plan : plans.tasks) {
      plan.name = qualified(name, plan.name);
      for (auto& earlier : plan.after) earlier = qualified(name, earlier);
      if (!plan.loop.empty()) plan.loop = qualified(name, plan.loop);
      if (!plan.seat_group.empty()) plan.seat_group = qualified(name, plan.seat_group);
      flow_.changes.task(flow_.task_table.add({.plan = plan, .run = name}).plan().name);
    }
    for (const auto& plan : plans.variables) declare(*run, plan);
    run->state.files = plans.files;
    flow_.add_streams(run->state);
  }
  run->state.trace = plans.trace;
  run->state.epoch = plans.epoch;
  run->state.launcher = client.task;
  if (!name.empty()) flow_.mail.to_all(TraceRun{name, plans.trace, plans.epoch});
  flow_.changes.run(name);
  flow_.must_recheck_reads = true;
  flow_.mail.answer(key, wire::Done{});
}

void TaskControl::declare(Run& run, wire::VariablePlan plan) {
  const std::string& scope = run.state.name;
  Catalog& catalog = flow_.catalog;
  Variable& variable =
      plan.external ? catalog.shared(plan.name) : catalog.declare(scope, plan.name);
  if (!plan.external && variable.writers.ended()) variable.begin_anew();
  for (auto& writer : plan.writers) {
    Task& task = flow_.task_table.at(writer.task = qualified(scope, writer.task));
    for (const int rank : task.chosen(writer.ranks)) variable.writers.add_writer(writer.task, rank);
    flow_.note_role(task, variable);
  }
  for (auto reader : plan.readers) {
    check_reader(reader);
    Task& task = flow_.task_table.at(reader.task = qualified(scope, reader.task));
    reader.ranks = task.chosen(reader.ranks);
    if (!reader.share.empty()) reader.share = qualified(scope, reader.share);
    variable.readers.try_emplace(reader.task, reader, task.state.number, true);
    flow_.note_role(task, variable);
  }
  flow_.changes.variable(variable);
  if (plan.external) {
    variable.external = true;
    run.external[plan.name] = &variable;
    if (variable.name != plan.name && !catalog.find_run(variable.run)) {
      run.warnings.push_back(text("the external ", in_quotes(plan.name), " is what an earlier run ",
                                  "has left. Write ", in_quotes(variable.name),
                                  " if that is meant, ",
                                  "or delete it to wait for another writer."));
    }
    return;
  }
  variable.policy = plan.policy.value_or(variable.policy);
  variable.plan = std::move(plan);
}

void TaskControl::resume(Run& run, const wire::Declare& plans) {
  if (stored(plans.tasks) != stored(run.state.tasks) ||
      stored(plans.variables) != stored(run.state.variables) ||
      stored(plans.files) != stored(run.state.files)) {
    throw Error(ErrorCode::workflow,
                "the tasks, their ranks or what they read and write have changed since the run "
                "began. Change them back, or run the workflow anew.");
  }
  const std::set<std::string> finished_tasks(plans.finished->begin(), plans.finished->end());
  // The last launcher may have died after recording a job's end, but before reporting it.
  std::vector<Task*> to_end;
  std::vector<Task*> to_pause;
  for (std::size_t index = 0; index < plans.tasks.size(); ++index) {
    const std::string& name = plans.tasks[index].name;
    Task& task = flow_.task_table.at(qualified(run.state.name, name));
    const bool finished = finished_tasks.contains(name);
    if (finished && !task.state.failed) continue;
    const bool paused = task.state.in_job && index < plans.iterations.size() &&
                        task.state.iteration < plans.iterations[index];
    if (finished || paused) (finished ? to_end : to_pause).push_back(&task);
    task.state.started = false;
    rewind(task, !finished && !paused);
  }
  for (Task* task : to_pause) end_iteration(*task);
  for (Task* task : to_end) {
    for (const int rank : live_ranks(*task)) end_rank(*task, rank_of(*task, rank), {});
  }
  run.topics.clear();
  run.warnings.clear();
}

void TaskControl::handle(const From<wire::TaskStarted>& request) {
  Task& task = task_of(request.client, request.body.task);
  task.state.started = task.state.in_job = true;
  task.state.last = request.body.last;
  task.connected.clear();
  task.state.iteration = request.body.iteration;
  for (Variable* variable : task.roles) {
    if (Reader* reader = variable->reader(task.plan().name)) reader->running = true;
    flow_.changes.rank(*variable, task.plan().name, 0);
  }
  flow_.note_start_or_end(task);
  flow_.mail.answer(request.key, wire::Done{});
}

void TaskControl::handle(const From<wire::TaskPaused>& request) {
  Task& task = task_of(request.client, request.body.task);
  if (!task.state.in_job) return flow_.mail.answer(request.key, wire::Done{});
  abort_requests(task, std::nullopt, {});
  flow_.stale_sessions.merge(task.sessions);
  task.is_pausing = true;
  pauses_[request.key] = {task.plan().name, request.body.failed, request.body.gives_up};
}

void TaskControl::handle(const RequestCancelled& notice) {
  const auto pause = pauses_.extract(notice.key);
  if (pause && flow_.task_table.find(pause.mapped().task))
    flow_.task_table.at(pause.mapped().task).is_pausing = false;
}

// A job's results are known only when each of its puts has been indexed or cancelled.
void TaskControl::complete_pauses() {
  std::erase_if(pauses_, [&](const auto& entry) {
    const auto& [key, pause] = entry;
    if (flow_.task_table.find(pause.task)) {
      Task& task = flow_.task_table.at(pause.task);
      if (has_work_under_way(task)) return false;
      task.is_pausing = false;
      flow_.changes.task(pause.task);
      if (std::exchange(task.state.in_job, false))
        pause.gives_up ? give_up(task) : pause.failed ? rewind(task, true) : end_iteration(task);
    }
    flow_.mail.answer(key, wire::Done{});
    return true;
  });
}

bool TaskControl::has_work_under_way(const Task& task) const {
  const auto number = task.state.number;
  const auto is_being_published = [&](const Transaction& transaction) {
    return transaction.state.task == task.plan().name && transaction.state.committed &&
           transaction.phase != Transaction::Phase::done;
  };
  return std::ranges::any_of(flow_.puts, [&](auto& put) { return put.second.writer == number; }) ||
         std::ranges::any_of(flow_.open_reads,
                             [&](auto& reads) { return reads.first.task == number; }) ||
         std::ranges::any_of(flow_.transactions | std::views::values, is_being_published);
}

void TaskControl::end_iteration(Task& task) {
  const std::string& name = task.plan().name;
  task.state.started = false;
  transactions_.abort_all(name);
  for (Variable* variable : task.roles) {
    if (variable->writers.knows(name)) variable->writers.close_iteration(name);
    if (Reader* reader = variable->reader(name)) reader->end_iteration();
    variable->complete_closed_steps();
    flow_.note_role(task, *variable);
  }
  files_.task_changed(task);
  flow_.must_recheck_reads = true;
}

void TaskControl::handle(const From<wire::RankEnded>& request) {
  Task& task = task_of(request.client, request.body.task);
  end_rank(task, rank_of(task, request.body.rank), request.body.failure);
  flow_.mail.answer(request.key, wire::Done{});
}

void TaskControl::handle(const From<wire::ForgetRun>& request) {
  const std::string& name = request.body.run;
  const Run* run = flow_.catalog.find_run(name);
  if (name.empty() || (run && !run->suspended())) {
    throw Error(ErrorCode::invalid, "the run is still going on. Stop it first.");
  }
  bool known = run != nullptr;
  if (run) end_run(name);
  for (Variable& variable : flow_.variables()) {
    if (variable.run != name || variable.steps.empty()) continue;
    variable.erase(std::nullopt);
    known = true;
  }
  if (!known) throw Error(ErrorCode::missing, "the service has nothing of it. See `hetstage ls`.");
  flow_.must_recheck_reads = true;
  flow_.mail.answer(request.key, wire::Done{});
}

void TaskControl::handle(const ClientLeft& notice) {
  flow_.mail.answer(notice.key, wire::Done{});
  const auto owner = joined_.extract(notice.key.session);
  if (!owner) return;
  flow_.stale_sessions.erase(owner.key());
  if (flow_.task_table.find(owner.mapped()))
    flow_.task_table.at(owner.mapped()).sessions.erase(owner.key());
  if (flow_.task_table.leave(notice.client) && notice.client.outside) {
    end_rank(flow_.task_table.at(notice.client.task), notice.client, notice.failure);
  }
}

void TaskControl::give_up_absent(const std::string& failure) {
  for (const auto& name : std::exchange(expected, {})) {
    const Task* known = flow_.task_table.find(name);
    if (!known) continue;
    for (Variable* variable : known->roles) {
      const auto is_unclosed = [](const StepState& step) {
        return step.needs_closing() && !step.complete;
      };
      if (failure.empty() && variable->writers.tasks().contains(name) &&
          std::ranges::any_of(variable->steps | std::views::values, is_unclosed)) {
        variable->writers.lose(variable->writers.floor(), "its writer was still at work on it");
      }
    }
    for (const auto& [rank, sessions] : ByRank<int>(known->live)) {
      if (sessions == 0) end_rank(flow_.task_table.at(name), rank_of(*known, rank), failure);
    }
  }
}

Task& TaskControl::task_of(const ClientId& launcher, const std::string& name) {
  Task& task = flow_.task_table.at(qualified(flow_.task_table.at(launcher.task).state.run, name));
  flow_.changes.task(task.plan().name);
  return task;
}

// A child of the rank may still be connected, and the launcher's report may overtake that of the
// rank's own server.
bool TaskControl::abort_requests(const Task& task, std::optional<int> rank,
                                 const std::string& cause) {
  const auto abort = [&](RequestKey key, const ClientId& client) {
    if (client.task != task.plan().name || client.rank != rank.value_or(client.rank)) return false;
    flow_.mail.fail(key, ErrorCode::workflow, text(describe(client), " has ended."));
    return true;
  };
  bool has_any = false;
  for (const auto& [key, put] : flow_.puts) {
    has_any = has_any || put.writer == task.state.number;
    if (abort(key, put.client) && !cause.empty()) put.variable->writers.lose(put.step, cause);
  }
  for (const auto& [wait, waiters] : flow_.open_reads) {
    if (wait.task != task.state.number) continue;
    has_any = true;
    for (const RequestKey key : waiters) abort(key, flow_.reads.at(key).client);
  }
  return has_any;
}

void TaskControl::end_rank(Task& task, const ClientId& client, const std::string& failure) {
  if (task.live.erase(client.rank) == 0) return;
  auto cause = failure.empty() ? "" : text(describe(client), " ", failure);
  if (cause.ends_with('.')) cause.pop_back();  // It is quoted inside a sentence.
  // Thousands of ranks may end while thousands wait, so readers are woken only if it matters.
  bool wakes_readers =
      abort_requests(task, client.rank, cause) || !failure.empty() || task.live.size() <= 1;
  task.state.failed = task.state.failed || !failure.empty();
  transactions_.abort_all(client.task, client.rank);
  for (Variable* variable : task.roles) {
    wakes_readers = variable->writers.retire(client.task, client.rank, cause) || wakes_readers;
    const Reader* reader = variable->reader(client.task);
    const Step released = reader ? reader->released() : 0;
    end_reading(task, *variable, client, !failure.empty());
    wakes_readers = wakes_readers || (reader && reader->released() != released);
    variable->complete_closed_steps();
    flow_.changes.rank(*variable, client.task, client.rank);
  }
  flow_.changes.task(client.task);
  if (task.ended() && !task.state.started) flow_.note_start_or_end(task);
  flow_.must_recheck_reads = flow_.must_recheck_reads || wakes_readers || flow_.has_file_patterns();
  if (!client.outside) return files_.rank_ended(task, client);
  if (!task.ended()) return;
  files_.process_left(client.task);
  const std::string run = task.state.run;
  forget(task);
  if (!run.empty()) lose_launcher(run, client.task);
}

void TaskControl::end_reading(Task& task, Variable& variable, const ClientId& client, bool failed) {
  Reader* reader = variable.reader(client.task);
  if (!reader) return;
  const bool may_resume = flow_.is_persistent() && reader->declared();
  const bool may_restart = task.plan().restarts && reader->declared() && !task.state.failed;
  const bool piles_up_elsewhere = variable.run != task.state.run && !variable.kept();
  if ((task.ended() && !task.state.failed) || (failed && may_resume && piles_up_elsewhere)) {
    variable.update(*reader, [&] { reader->suspend(); });
    if (reader->declared()) flow_.note_role(task, variable);
  } else if (failed ? may_resume : (may_resume || may_restart) && reader->is_last(client.rank)) {
    reader->running = false;  // It keeps its steps for the task's next job.
  } else {
    variable.update(*reader, [&] { reader->end(client.rank); });
  }
}

void TaskControl::rewind(Task& task, bool discard) {
  const std::string& name = task.plan().name;
  task.revive();
  task.state.failed = task.state.in_job = false;

  task.front.clear();
  task.closed.clear();
  transactions_.abort_all(name);
  for (Variable* variable : task.roles) {
    if (variable->writers.knows(name)) {
      discard ? variable->rewind_writer(name, task.state.number)
              : variable->writers.rewind(name, {}, false);
    }
    if (Reader* reader = variable->reader(name); reader && reader->declared()) {
      reader->rewind();
    } else if (reader) {
      variable->update(*reader, [&] { reader->suspend(); });
      variable->readers.erase(name);
    }
    flow_.note_role(task, *variable);
  }
  files_.task_changed(task, discard);
  flow_.changes.task(name);
  flow_.must_recheck_reads = true;
}

void TaskControl::give_up(Task& task) {
  const std::string& name = task.plan().name;
  rewind(task, true);
  for (Variable* variable : task.roles) {
    if (variable->writers.knows(name)) {
      // Its streams end before the steps that it has left unfinished, which are then no holes.
      const Step first = variable->writers.unfinished(name);
      const Step last = variable->writers.farthest(name);
      std::erase_if(variable->empty_steps.lost,
                    [&](Step step) { return first <= step && step <= last; });
      flow_.changes.variable(*variable);
    }
    Reader* reader = variable->reader(name);
    if (!reader || reader->plan().share.empty() ||
        reader->frontier() <= reader->passed(reader->plan().ranks.front())) {
      continue;
    }
    reader->count_miss(&wire::MissedSteps::ended);
    flow_.warn(name, text("given up ", variable->name, " in ", name),
               text("task ", in_quotes(unqualified(task.state.run, name)), " has failed at step ",
                    reader->frontier(), " of ", in_quotes(variable->label),
                    ", which no other copy gets."));
  }
}

void TaskControl::forget(Task& task) {
  const std::string name = task.plan().name;
  for (Variable* variable : task.roles) {
    if (Reader* reader = variable->reader(name)) {
      variable->update(*reader, [&] { reader->suspend(); });
    }
    variable->readers.erase(name);
    variable->writers.forget(name);
    if (!task.state.outside && !variable->writers.any_live())
      variable->released.close_below(after_all_steps);
    flow_.note_role(task, *variable);
  }
  flow_.changes.task(name);
  flow_.task_table.remove(name);
}

void TaskControl::lose_launcher(const std::string& name, const std::string& launcher) {
  Run* run = flow_.catalog.find_run(name);
  if (!run || run->state.launcher != launcher) return;
  run->state.launcher.clear();
  flow_.changes.run(name);
  flow_.mail.to_all(TraceRun{name});
  bool failed = false;
  for (const auto& member : flow_.task_table.of_run(name)) {
    Task& task = flow_.task_table.at(member);
    for (const int rank : live_ranks(task))
      end_rank(task, rank_of(task, rank), "lost its launcher");
    failed = failed || task.state.failed;
  }
  if (!failed) end_run(name);
}

void TaskControl::end_run(const std::string& run) {
  files_.end_run(run);
  for (const auto& name : flow_.task_table.of_run(run)) forget(flow_.task_table.at(name));
  flow_.catalog.runs.erase(run);
  flow_.changes.run(run);
}

}  // namespace hetstage::server
