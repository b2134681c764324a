#include "server/flow/flow_control.hpp"

#include "server/flow/flow_journal.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

Flow::Flow(const Config& config, Mailbox& mail, Journal* journal, AttrStore& attrs)
    : ledger_(config, mail, journal, attrs),
      recovery(config, ledger_, tasks, admission, transactions) {
  // A collision is a miss of the cache.
  ledger_.puts.max_load_factor(0.25);
  ledger_.reads.max_load_factor(0.25);
  if (journal) recovery.begin();
}

void Flow::handle(const From<wire::Delete>& request) {
  const auto& [name, step] = request.body;
  Task& task = ledger_.roster.at(request.who.task);
  Variable& variable = ledger_.catalog.to_read(task, request.who.rank, name);
  if (variable.run != task.state.run && variable.name != name &&
      ledger_.catalog.find_run(variable.run)) {
    throw Error(ErrorCode::missing,
                text("only a run that has not finished has such a variable. ",
                     "To delete that, name it ", in_quotes(variable.name), "."));
  }
  if (!variable.ever_put()) {
    throw Error(ErrorCode::missing, "nobody has put this variable. See `variables()`.");
  }
  variable.erase(step);
  if (!step && !variable.plan && variable.writers.ended() && ledger_.is_persistent())
    variable.begin_anew();
  ledger_.news = true;
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Flow::handle(const From<wire::List>& request) {
  const Task& asker = ledger_.roster.at(request.who.task);
  wire::Names list;
  for (const Variable& variable : ledger_.variables()) {
    if (std::ranges::none_of(variable.steps | std::views::values, &StepState::has_blocks)) continue;
    if (const auto name = ledger_.catalog.name_for(asker, variable)) list.names.push_back(*name);
  }
  std::ranges::sort(list.names);
  ledger_.mail.answer(request.ticket, std::move(list));
}

void Flow::handle(const From<wire::Inspect>& request) {
  inspections_[request.ticket] = {request.who, request.body, ledger_.mail.group.size};
  ledger_.mail.to_all(Hail{request.ticket});
}

// Answered last, as a put that has only just come may not have to wait at all.
void Flow::handle(const Echo& echo) {
  if (--inspections_.at(echo.ticket).echoes_left == 0) echoed_.push_back(echo.ticket);
}

wire::Status Flow::status(const Who& who, const wire::Inspect& request) {
  wire::Status status{.clients = tasks.clients()};
  if (request.stats_only) return status;
  Task& asker = ledger_.roster.at(who.task);
  const std::string& scope = asker.state.run;
  const auto add = [&](const Variable& variable, const std::string& name, bool details) {
    auto& added = status.variables.emplace_back(variable.status(details));
    added.name = name;
    for (auto& reader : added.readers) reader.task = unqualified(scope, reader.task);
  };
  if (const auto& name = request.steps_of) {
    add(ledger_.catalog.to_read(asker, who.rank, *name), *name, true);
    return status;
  }
  for (const Variable& variable : ledger_.variables()) {
    if (variable.is_spent() || (!variable.plan && !variable.external && !variable.ever_put()))
      continue;
    if (const auto name = ledger_.catalog.name_for(asker, variable)) {
      add(variable, *name, request.details);
    }
  }
  if (!request.details) files.report(scope, status);
  for (const auto& [name, run] : ledger_.catalog.runs) {
    if (name == scope) status.warnings = run.warnings;
    if (!name.empty()) status.runs.push_back({name, run.suspended()});
  }
  report_waits(ledger_, scope, status);
  return status;
}

void Flow::revisit() {
  // Reads come first: one that can go on no longer lets a writer past its queue.
  do {
    transactions.revisit();
    tasks.revisit();
    files.revisit();
    reads.revisit();
  } while (files.has_news());
  admission.revisit();
  // A verdict must rest on all that is known.
  if (ledger_.mail.empty() && admission.lacks_room()) files.make_room();
  if (ledger_.mail.empty()) admission.judge();
  for (const Ticket ticket : std::exchange(echoed_, {})) {
    const auto due = inspections_.extract(ticket);
    ledger_.mail.attempt(ticket, [&] {
      const auto& [who, request, echoes_left] = due.mapped();
      ledger_.mail.post(
          Report{ticket, ledger_.roster.at(who.task).state.run, status(who, request)});
    });
  }
}

void Flow::commit() {
  record(ledger_);
  if (ledger_.catalog.is_cluttered() && !recovery.is_under_way()) ledger_.sweep();
}

std::pair<std::vector<Journal::Entry>, Cut> Flow::snapshot() {
  commit();
  std::vector<Journal::Entry> entries;
  ledger_.changes.journal->for_each([&](const std::string& key, std::string_view value) {
    entries.push_back({key, std::string(value)});
  });
  return {std::move(entries),
          {step_ids(ledger_), admission.last_block(), transactions.withheld_blocks()}};
}

}  // namespace hetstage::server
