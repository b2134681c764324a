#include "server/flow/ledger.hpp"

#include "wire/text.hpp"

namespace hetstage::server {

Task& Ledger::running_task(const Who& who) {
  Task& task = roster.at(who.task);
  if (task.live.contains(who.rank)) return task;
  throw Error(ErrorCode::workflow,
              text(describe(who), " has ended. Make it wait for the processes that it starts."));
}

void Ledger::set_state(Ticket ticket, OpenPut& put, OpenPut::State state) {
  put.state = state;
  if (state == OpenPut::State::admitted) return put.seat.leave();
  put.seat.take(waiting_puts, {state, put.step, put.variable->id, put.writer}, ticket);
}

void Ledger::seat(Ticket ticket, OpenRead& read) {
  const auto id = read.variable->id;
  const bool has_several = read.streams().size() > 1;
  read.seat.take(open_reads,
                 {has_several ? 0 : id, id, read.task, read.step, read.waiting,
                  read.queried.has_value(), read.delay},
                 ticket);
}

void Ledger::note_role(Task& task, Variable& variable) {
  task.roles.insert(&variable);
  changes.all_ranks(variable, task.plan().name, task.plan().ranks);
}

void Ledger::add_streams(const Run::State& run) {
  for (wire::FilePlan plan : run.files) {
    for (auto& writer : plan.writers) roster.at(writer = qualified(run.name, writer));
    for (auto& [reader, newest, keeps] : plan.readers) {
      reader.ranks = roster.at(reader.task = qualified(run.name, reader.task)).chosen(reader.ranks);
      check_reader(reader);
    }
    streams.emplace_back(run.name, std::move(plan), roster, is_persistent());
  }
}

void Ledger::warn(const std::string& task, const std::string& topic, const std::string& warning) {
  Run* run = catalog.find_run(roster.at(task).state.run);
  if (run && run->topics.insert(topic).second) run->warnings.push_back(warning);
}

void Ledger::sweep() {
  std::set<const Variable*> used(stirred.begin(), stirred.end());
  for (const auto& [name, task] : roster.tasks()) {
    // The connector's session would otherwise stay the writer of all its files' datasets.
    std::erase_if(roster.at(name).roles, [&, &name = name, &task = task](Variable* variable) {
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
    for (const auto& [label, variable] : task.meanings) used.insert(variable);
  }
  for (const auto& [name, run] : catalog.runs) {
    for (const auto& [label, variable] : run.external) used.insert(variable);
  }
  for (const auto& [ticket, put] : puts) used.insert(put.variable);
  for (const auto& [ticket, read] : reads) {
    used.insert(read.variable);
    used.insert(read.streams().begin(), read.streams().end());
  }
  for (const auto& [key, step] : keeps) used.insert(step.first);
  catalog.sweep(used);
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
