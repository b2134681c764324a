#include "server/flow/tasks/task_control.hpp"

#include "wire/proxy.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

std::vector<int> live_ranks(const Task& task) {
  const auto ranks = task.live | std::views::keys;
  return {ranks.begin(), ranks.end()};
}

Who rank_of(const Task& task, int rank) {
  return {task.plan().name, rank, task.plan().ranks, task.state.outside};
}

/// The task with whose job a client's session ends: its own, or the one that it is a proxy of.
Task& principal_task(Roster& roster, Task& own) {
  const auto principal = wire::principal_of(own.plan().name);
  const std::string name = principal ? qualified(own.state.run, principal->task) : "";
  return principal && roster.find(name) ? roster.at(name) : own;
}

}  // namespace

void Tasks::handle(const From<wire::Hello>& request) {
  Task& task = ledger_.roster.join(request.who, request.body.run);
  principal_task(ledger_.roster, task).sessions.insert(request.ticket.session);
  if (!task.state.last) task.has_connected.insert(request.who.rank);
  ledger_.changes.task(request.who.task);
  joined_.insert(request.ticket.session);
  const bool takes_loans = !ledger_.is_persistent() && !task.plan().restarts;
  const bool has_window = std::ranges::any_of(task.roles, [&](Variable* variable) {
    const Reader* reader = variable->reader(request.who.task);
    return reader && reader->plan().window > 0;
  });
  ledger_.mail.answer(request.ticket,
                      wire::Welcome{.takes_loans = takes_loans, .has_window = has_window});
}

void Tasks::handle(const From<wire::Declare>& request) {
  const auto& [ticket, who, plans] = request;
  const std::string name = ledger_.roster.at(who.task).state.run;
  Run* run = ledger_.catalog.find_run(name);
  if (name.empty() == ledger_.is_persistent()) {
    throw Error(ErrorCode::workflow,
                "only a run on a persistent service has a name, and each has.");
  }
  if (run && !name.empty() && run->state.launcher == who.task) {
    return ledger_.mail.answer(ticket, wire::Done{});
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
      if (plan.external && !name.empty()) ledger_.catalog.shared(plan.name);
    }
    run = &(ledger_.catalog.runs[name] = {{name, plans.tasks, plans.variables}});
    for (wire::TaskPlan plan : plans.tasks) {
      plan.name = qualified(name, plan.name);
      for (auto& earlier : plan.after) earlier = qualified(name, earlier);
      if (!plan.loop.empty()) plan.loop = qualified(name, plan.loop);
      ledger_.changes.task(ledger_.roster.add({.plan = plan, .run = name}).plan().name);
    }
    for (const auto& plan : plans.variables) declare(*run, plan);
    run->state.files = plans.files;
    ledger_.add_streams(run->state);
  }
  run->state.trace = plans.trace;
  run->state.epoch = plans.epoch;
  run->state.launcher = who.task;
  if (!name.empty()) ledger_.mail.to_all(TraceRun{name, plans.trace, plans.epoch});
  ledger_.changes.run(name);
  ledger_.news = true;
  ledger_.mail.answer(ticket, wire::Done{});
}

void Tasks::declare(Run& run, wire::VariablePlan plan) {
  const std::string& scope = run.state.name;
  Catalog& catalog = ledger_.catalog;
  Variable& variable =
      plan.external ? catalog.shared(plan.name) : catalog.declare(scope, plan.name);
  if (!plan.external && variable.writers.ended()) variable.begin_anew();
  for (auto& writer : plan.writers) {
    Task& task = ledger_.roster.at(writer.task = qualified(scope, writer.task));
    for (const int rank : task.chosen(writer.ranks)) variable.writers.enlist(writer.task, rank);
    ledger_.note_role(task, variable);
  }
  for (auto reader : plan.readers) {
    check_reader(reader);
    Task& task = ledger_.roster.at(reader.task = qualified(scope, reader.task));
    reader.ranks = task.chosen(reader.ranks);
    if (!reader.share.empty()) reader.share = qualified(scope, reader.share);
    variable.readers.try_emplace(reader.task, reader, task.state.number, true);
    ledger_.note_role(task, variable);
  }
  ledger_.changes.variable(variable);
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

void Tasks::resume(Run& run, const wire::Declare& plans) {
  if (stored(plans.tasks) != stored(run.state.tasks) ||
      stored(plans.variables) != stored(run.state.variables) ||
      stored(plans.files) != stored(run.state.files)) {
    throw Error(ErrorCode::workflow,
                "the tasks, their ranks or what they read and write have changed since the run "
                "began. Change them back, or run the workflow anew.");
  }
  // The launcher may have died between noting a job's end and telling of it.
  std::vector<Task*> to_end;
  std::vector<Task*> to_pause;
  for (std::size_t index = 0; index < plans.tasks.size(); ++index) {
    const std::string& name = plans.tasks[index].name;
    Task& task = ledger_.roster.at(qualified(run.state.name, name));
    const bool finished = std::ranges::count(*plans.finished, name) > 0;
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

void Tasks::handle(const From<wire::TaskStarted>& request) {
  Task& task = task_of(request.who, request.body.task);
  task.state.started = task.state.in_job = true;
  task.state.last = request.body.last;
  task.has_connected.clear();
  task.state.iteration = request.body.iteration;
  for (Variable* variable : task.roles) {
    if (Reader* reader = variable->reader(task.plan().name)) reader->running = true;
    ledger_.changes.rank(*variable, task.plan().name, 0);
  }
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Tasks::handle(const From<wire::TaskPaused>& request) {
  Task& task = task_of(request.who, request.body.task);
  if (!task.state.in_job) return ledger_.mail.answer(request.ticket, wire::Done{});
  abort_requests(task, std::nullopt, {});
  ledger_.stale_sessions.merge(task.sessions);
  task.is_pausing = true;
  pauses_[request.ticket] = {task.plan().name, request.body.failed};
}

void Tasks::handle(const Withdraw& notice) {
  const auto pause = pauses_.extract(notice.ticket);
  if (pause && ledger_.roster.find(pause.mapped().task))
    ledger_.roster.at(pause.mapped().task).is_pausing = false;
}

// What is left of a job is known only when each of its puts has been either indexed or withdrawn.
void Tasks::revisit() {
  std::erase_if(pauses_, [&](const auto& entry) {
    const auto& [ticket, pause] = entry;
    if (ledger_.roster.find(pause.task)) {
      Task& task = ledger_.roster.at(pause.task);
      if (has_work_under_way(task)) return false;
      task.is_pausing = false;
      ledger_.changes.task(pause.task);
      if (std::exchange(task.state.in_job, false))
        pause.failed ? rewind(task, true) : end_iteration(task);
    }
    ledger_.mail.answer(ticket, wire::Done{});
    return true;
  });
}

bool Tasks::has_work_under_way(const Task& task) const {
  const auto number = task.state.number;
  const auto is_being_published = [&](const Transaction& transaction) {
    return transaction.state.task == task.plan().name && transaction.state.committed &&
           transaction.phase != Transaction::Phase::done;
  };
  return std::ranges::any_of(ledger_.puts,
                             [&](auto& put) { return put.second.writer == number; }) ||
         std::ranges::any_of(ledger_.open_reads,
                             [&](auto& reads) { return reads.first.task == number; }) ||
         std::ranges::any_of(ledger_.transactions | std::views::values, is_being_published);
}

void Tasks::end_iteration(Task& task) {
  const std::string& name = task.plan().name;
  task.state.started = false;
  transactions_.abort_all(name);
  for (Variable* variable : task.roles) {
    if (variable->writers.knows(name)) variable->writers.close_iteration(name);
    if (Reader* reader = variable->reader(name)) reader->end_iteration();
    variable->settle();
    ledger_.note_role(task, *variable);
  }
  files_.task_moved(task);
  ledger_.news = true;
}

void Tasks::handle(const From<wire::RankEnded>& request) {
  Task& task = task_of(request.who, request.body.task);
  end_rank(task, rank_of(task, request.body.rank), request.body.failure);
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Tasks::handle(const From<wire::Forget>& request) {
  const std::string& name = request.body.run;
  const Run* run = ledger_.catalog.find_run(name);
  if (name.empty() || (run && !run->suspended())) {
    throw Error(ErrorCode::invalid, "the run is still going on. Stop it first.");
  }
  bool known = run != nullptr;
  if (run) dissolve(name);
  for (Variable& variable : ledger_.variables()) {
    if (variable.run != name || variable.steps.empty()) continue;
    variable.erase(std::nullopt);
    known = true;
  }
  if (!known) throw Error(ErrorCode::missing, "the service has nothing of it. See `hetstage ls`.");
  ledger_.news = true;
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Tasks::handle(const Left& notice) {
  ledger_.mail.answer(notice.ticket, wire::Done{});
  if (joined_.erase(notice.ticket.session) == 0) return;
  if (ledger_.stale_sessions.erase(notice.ticket.session) == 0 &&
      ledger_.roster.find(notice.who.task)) {
    principal_task(ledger_.roster, ledger_.roster.at(notice.who.task))
        .sessions.erase(notice.ticket.session);
  }
  if (ledger_.roster.leave(notice.who) && notice.who.outside) {
    end_rank(ledger_.roster.at(notice.who.task), notice.who, notice.failure);
  }
}

void Tasks::give_up_absent(const std::string& failure) {
  for (const auto& name : std::exchange(expected, {})) {
    const Task* known = ledger_.roster.find(name);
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
      if (sessions == 0) end_rank(ledger_.roster.at(name), rank_of(*known, rank), failure);
    }
  }
}

Task& Tasks::task_of(const Who& launcher, const std::string& name) {
  Task& task = ledger_.roster.at(qualified(ledger_.roster.at(launcher.task).state.run, name));
  ledger_.changes.task(task.plan().name);
  return task;
}

// A process that the rank has started may still be connected, and the launcher's word may come
// before that of the rank's own server.
bool Tasks::abort_requests(const Task& task, std::optional<int> rank, const std::string& cause) {
  const auto abort = [&](Ticket ticket, const Who& who) {
    if (who.task != task.plan().name || who.rank != rank.value_or(who.rank)) return false;
    ledger_.mail.fail(ticket, ErrorCode::workflow, text(describe(who), " has ended."));
    return true;
  };
  bool has_any = false;
  for (const auto& [ticket, put] : ledger_.puts) {
    has_any = has_any || put.writer == task.state.number;
    if (abort(ticket, put.who) && !cause.empty()) put.variable->writers.lose(put.step, cause);
  }
  for (const auto& [wait, crowd] : ledger_.open_reads) {
    if (wait.task != task.state.number) continue;
    has_any = true;
    for (const Ticket ticket : crowd) abort(ticket, ledger_.reads.at(ticket).who);
  }
  return has_any;
}

void Tasks::end_rank(Task& task, const Who& who, const std::string& failure) {
  if (task.live.erase(who.rank) == 0) return;
  auto cause = failure.empty() ? "" : text(describe(who), " ", failure);
  if (cause.ends_with('.')) cause.pop_back();  // Readers find it inside a sentence.
  // Thousands of ranks may end while thousands wait, and most of those ends change nothing for
  // them.
  bool is_news = abort_requests(task, who.rank, cause) || !failure.empty() || task.live.size() <= 1;
  task.state.failed = task.state.failed || !failure.empty();
  transactions_.abort_all(who.task, who.rank);
  for (Variable* variable : task.roles) {
    is_news = variable->writers.retire(who.task, who.rank, cause) || is_news;
    const Reader* reader = variable->reader(who.task);
    const Step released = reader ? reader->released() : 0;
    end_reading(task, *variable, who, !failure.empty());
    is_news = is_news || (reader && reader->released() != released);
    variable->settle();
    ledger_.changes.rank(*variable, who.task, who.rank);
  }
  ledger_.changes.task(who.task);
  ledger_.news = ledger_.news || is_news || ledger_.has_file_patterns();
  if (!who.outside) return files_.task_moved(task);
  if (!task.ended()) return;
  files_.process_left(who.task);
  const std::string run = task.state.run;
  forget(task);
  if (!run.empty()) lose_launcher(run, who.task);
}

void Tasks::end_reading(Task& task, Variable& variable, const Who& who, bool failed) {
  Reader* reader = variable.reader(who.task);
  if (!reader) return;
  const bool may_resume = ledger_.is_persistent() && reader->declared();
  const bool may_restart = task.plan().restarts && reader->declared() && !task.state.failed;
  const bool piles_up_elsewhere = variable.run != task.state.run && !variable.kept();
  if ((task.ended() && !task.state.failed) || (failed && may_resume && piles_up_elsewhere)) {
    variable.update(*reader, [&] { reader->stand_aside(); });
    if (reader->declared()) ledger_.note_role(task, variable);
  } else if (failed ? may_resume : (may_resume || may_restart) && reader->is_last(who.rank)) {
    reader->running = false;  // It keeps its steps for the task's next job.
  } else {
    variable.update(*reader, [&] { reader->end(who.rank); });
  }
}

void Tasks::rewind(Task& task, bool discard) {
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
      variable->update(*reader, [&] { reader->stand_aside(); });
      variable->readers.erase(name);
    }
    ledger_.note_role(task, *variable);
  }
  files_.task_moved(task, discard);
  ledger_.changes.task(name);
  ledger_.news = true;
}

void Tasks::forget(Task& task) {
  const std::string name = task.plan().name;
  for (Variable* variable : task.roles) {
    if (Reader* reader = variable->reader(name)) {
      variable->update(*reader, [&] { reader->stand_aside(); });
    }
    variable->readers.erase(name);
    variable->writers.forget(name);
    if (!task.state.outside && !variable->writers.any_live())
      variable->released.close_below(after_all_steps);
    ledger_.note_role(task, *variable);
  }
  ledger_.changes.task(name);
  ledger_.roster.remove(name);
}

void Tasks::lose_launcher(const std::string& name, const std::string& launcher) {
  Run* run = ledger_.catalog.find_run(name);
  if (!run || run->state.launcher != launcher) return;
  run->state.launcher.clear();
  ledger_.changes.run(name);
  ledger_.mail.to_all(TraceRun{name});
  bool failed = false;
  for (const auto& member : ledger_.roster.of_run(name)) {
    Task& task = ledger_.roster.at(member);
    for (const int rank : live_ranks(task))
      end_rank(task, rank_of(task, rank), "lost its launcher");
    failed = failed || task.state.failed;
  }
  if (!failed) dissolve(name);
}

void Tasks::dissolve(const std::string& run) {
  files_.dissolve(run);
  for (const auto& name : ledger_.roster.of_run(run)) forget(ledger_.roster.at(name));
  ledger_.catalog.runs.erase(run);
  ledger_.changes.run(run);
}

}  // namespace hetstage::server
