#include "server/flow/flow_control.hpp"

#include "server/flow/flow_journal.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

FlowControl::FlowControl(const Config& config, Mailbox& mail, Journal* journal, AttrStore& attrs)
    : flow_(config, mail, journal, attrs), recovery(config, flow_, tasks, puts, transactions) {
  // Sparse tables, because each collision costs a cache miss.
  flow_.puts.max_load_factor(0.25);
  flow_.reads.max_load_factor(0.25);
  if (journal) recovery.begin();
}

void FlowControl::handle(const From<wire::Delete>& request) {
  const auto& [name, step] = request.body;
  Task& task = flow_.task_table.at(request.client.task);
  Variable& variable = flow_.catalog.to_read(task, request.client.rank, name);
  if (variable.run != task.state.run && variable.name != name &&
      flow_.catalog.find_run(variable.run)) {
    throw Error(ErrorCode::missing,
                text("only a run that has not finished has such a variable. ",
                     "To delete that, name it ", in_quotes(variable.name), "."));
  }
  if (!variable.ever_put()) {
    throw Error(ErrorCode::missing, "nobody has put this variable. See `variables()`.");
  }
  variable.erase(step);
  if (!step && !variable.plan && variable.writers.ended() && flow_.is_persistent())
    variable.begin_anew();
  flow_.must_recheck_reads = true;
  flow_.mail.answer(request.key, wire::Done{});
}

void FlowControl::handle(const From<wire::List>& request) {
  const Task& asker = flow_.task_table.at(request.client.task);
  wire::Names list;
  for (const Variable& variable : flow_.variables()) {
    if (std::ranges::none_of(variable.steps | std::views::values, &StepState::has_blocks)) continue;
    if (const auto name = flow_.catalog.name_for(asker, variable)) list.names.push_back(*name);
  }
  std::ranges::sort(list.names);
  flow_.mail.answer(request.key, std::move(list));
}

void FlowControl::handle(const From<wire::GetStatus>& request) {
  status_requests_[request.key] = {request.client, request.body, flow_.mail.group.size};
  flow_.mail.to_all(Barrier{request.key});
}

// The status is built in `wake_waiters`, so that a put which is admitted at once is not shown as
// waiting.
void FlowControl::handle(const BarrierAck& ack) {
  if (--status_requests_.at(ack.key).acks_left == 0) acknowledged_.push_back(ack.key);
}

wire::Status FlowControl::status(const ClientId& client, const wire::GetStatus& request) {
  wire::Status status{.clients = tasks.clients()};
  if (request.stats_only) return status;
  Task& asker = flow_.task_table.at(client.task);
  const std::string& scope = asker.state.run;
  const auto add = [&](const Variable& variable, const std::string& name, bool details) {
    auto& added = status.variables.emplace_back(variable.status(details));
    added.name = name;
    for (auto& reader : added.readers) reader.task = unqualified(scope, reader.task);
  };
  if (const auto& name = request.steps_of) {
    add(flow_.catalog.to_read(asker, client.rank, *name), *name, true);
    return status;
  }
  for (const Variable& variable : flow_.variables()) {
    if (variable.is_spent() || (!variable.plan && !variable.external && !variable.ever_put()))
      continue;
    if (const auto name = flow_.catalog.name_for(asker, variable)) {
      add(variable, *name, request.details);
    }
  }
  if (!request.details) files.report(scope, status);
  for (const auto& [name, run] : flow_.catalog.runs) {
    if (name == scope) status.warnings = run.warnings;
    if (!name.empty()) status.runs.push_back({name, run.suspended()});
  }
  report_waits(flow_, scope, status);
  return status;
}

void FlowControl::wake_waiters() {
  // Readers first: a reader that is unblocked no longer lets a writer past its full queue.
  do {
    transactions.publish_committed();
    tasks.complete_pauses();
    files.wake_calls();
    reads.wake_readers();
  } while (files.has_changes());
  puts.wake_writers();
  // Decisions about space need all messages to have been handled.
  if (flow_.mail.empty() && puts.lacks_room()) files.release_closed_files();
  if (flow_.mail.empty()) puts.decide_out_of_space();
  for (const RequestKey key : std::exchange(acknowledged_, {})) {
    const auto due = status_requests_.extract(key);
    flow_.mail.attempt(key, [&] {
      const auto& [client, request, acks_left] = due.mapped();
      flow_.mail.post(
          CollectStats{key, flow_.task_table.at(client.task).state.run, status(client, request)});
    });
  }
}

void FlowControl::commit() {
  write_journal(flow_);
  if (flow_.catalog.needs_sweep() && !recovery.is_under_way()) flow_.sweep();
}

std::pair<std::vector<Journal::Entry>, BackupCut> FlowControl::snapshot() {
  commit();
  std::vector<Journal::Entry> entries;
  flow_.changes.journal->for_each([&](const std::string& key, std::string_view value) {
    entries.push_back({key, std::string(value)});
  });
  return {std::move(entries), {step_ids(flow_), puts.last_block(), transactions.withheld_blocks()}};
}

}  // namespace hetstage::server
