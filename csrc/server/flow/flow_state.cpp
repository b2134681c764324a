#include "server/flow/flow_state.hpp"

#include "server/core/heap_bytes.hpp"
#include "base/text.hpp"

namespace hetstage::server {

Task& Ledger::running_task(const Who& who) {
  Task& task = roster.at(who.task);
  if (task.live.contains(who.rank)) return task;
  throw Error(ErrorCode::workflow,
              text(describe(who), " has ended. Make it wait for the processes that it starts."));
}

Task& Ledger::running_task(Ticket ticket, const Who& who) {
  if (!stale_sessions.contains(ticket.session)) return running_task(who);
  throw Error(ErrorCode::workflow,
              text("the job of ", describe(who), " has ended. Connect again."));
}

void Ledger::set_state(Ticket ticket, OpenPut& put, OpenPut::State state) {
  put.state = state;
  if (state == OpenPut::State::admitted) return put.seat.leave();
  put.seat.take(waiting_puts, {state, put.variable->id, put.writer, put.step}, ticket);
}

void Ledger::seat(Ticket ticket, OpenRead& read) {
  const auto id = read.variable->id;
  const bool has_several = read.streams().size() > 1;
  read.seat.take(open_reads,
                 {has_several ? 0 : id, id, read.task, !read.is_steps(), read.step, read.waiting,
                  read.queried.has_value(), read.delay},
                 ticket);
}

bool Ledger::is_being_got(const Variable& variable, Step step) const {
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

void Ledger::enlist(Variable& variable, Task& task, const Who& who) {
  if (variable.plan) return;
  if (variable.writers.ended()) variable.begin_anew();
  if (!variable.writers.knows(who.task)) {
    for (const auto& [rank, sessions] : task.live) {
      variable.writers.enlist(who.task, rank);
      const auto closed = task.closed.find(rank);
      if (closed == task.closed.end() || rank == who.rank) continue;
      variable.writers.close({who.task, rank}, closed->second, true);
    }
    note_role(task, variable);
  }
  variable.writers.enlist(who.task, who.rank);
}

void Ledger::close_step(Variable& variable, Task& task, const Who& who, Step step) {
  move_writer(variable, [&] {
    enlist(variable, task, who);
    variable.writers.close(who, step, !variable.plan);
  });
  if (variable.writers.only(who)) variable.empty_steps.fill(step);
  changes.rank(variable, who.task, who.rank);
}

void Ledger::note_input_released(const Who& who, const Reader& reader) {
  const Task& task = roster.at(who.task);
  if (!reader.declared() || reader.follows_latest()) return;
  if (!task.plan().restarts && !is_persistent()) return;
  for (Variable* variable : task.roles) {
    if (!variable->plan || !variable->writers.find(who)) continue;
    variable->writers.note_input_released(who);
    changes.rank(*variable, who.task, who.rank);
  }
}

void Ledger::stir(Variable& variable) {
  variable.settle();
  // The end of one stream ends a `steps` of several, and files are made of several variables.
  news = news || variable.writers.ended() || has_file_patterns();
  if (stirred.empty() || stirred.back() != &variable) stirred.push_back(&variable);
}

void Ledger::note_role(Task& task, Variable& variable) {
  task.roles.insert(&variable);
  changes.all_ranks(variable, task.plan().name, task.plan().ranks);
}

void Ledger::add_streams(const Run::State& run) {
  for (wire::FilePlan plan : run.files) {
    for (auto& writer : plan.writers) roster.at(writer = qualified(run.name, writer));
    for (auto& [reader, newest, keeps, datasets] : plan.readers) {
      reader.ranks = roster.at(reader.task = qualified(run.name, reader.task)).chosen(reader.ranks);
      check_reader(reader);
    }
    streams.emplace_back(run.name, std::move(plan), roster, is_persistent());
  }
}

FileStream& Ledger::undeclared_files(const std::string& run) {
  for (FileStream& stream : streams) {
    if (stream.run == run && !stream.is_declared()) return stream;
  }
  return streams.emplace_back(run, wire::FilePlan{}, roster, is_persistent());
}

void Ledger::warn(const std::string& task, const std::string& topic, const std::string& warning) {
  Run* run = catalog.find_run(roster.at(task).state.run);
  if (run && run->topics.insert(topic).second) run->warnings.push_back(warning);
}

std::int64_t Ledger::metadata_bytes() const {
  return storage.heap_bytes + catalog.variables.size() * tree_node_bytes<Variable> +
         (changes.journal ? changes.journal->memory_bytes() : 0);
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

bool VariableOrder::operator()(const Variable* one, const Variable* other) const {
  return one->id < other->id;
}

void Ledger::check_invariants() {
  struct Counts {
    int puts = 0;
    int gets = 0;
    int keeps = 0;
    int publishing = 0;
  };
  std::map<StepId, Counts> counted;
  std::map<Transaction::Key, int> under_way;
  for (const auto& [ticket, put] : puts) {
    if (put.transaction != 0) ++under_way[{put.who.task, put.who.rank, put.transaction}];
    if (put.transaction == 0) ++counted[put.step_id].puts;
  }
  for (const auto& [key, transaction] : transactions) {
    HETSTAGE_INVARIANT(transaction.puts_under_way == under_way[key]);
    for (const auto& [block, put] : transaction.puts) {
      ++counted[put.step_id].puts;
      counted[put.step_id].publishing += transaction.state.committed;
    }
  }
  for (const auto& [ticket, read] : reads) {
    if (read.queried) ++counted[*read.queried].gets;
  }
  for (const auto& [key, step] : keeps) ++counted[key.second].keeps;
  for (Variable& variable : variables()) {
    variable.check_invariants();
    for (const auto& [step, state] : variable.steps) {
      const Counts& counts = counted[state.id];
      HETSTAGE_INVARIANT(state.open_puts == counts.puts + state.discards);
      HETSTAGE_INVARIANT(state.publishing == counts.publishing);
      HETSTAGE_INVARIANT(state.keeps == counts.keeps);
      // Comparisons pin steps too, and so does a recovery.
      HETSTAGE_INVARIANT(state.open_gets >= counts.gets + counts.keeps);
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
