#include "server/flow/streams/put_control.hpp"

#include "server/flow/streams/late_puts.hpp"
#include "server/flow/streams/put_order.hpp"
#include "server/flow/waits/out_of_space.hpp"
#include "server/flow/waits/waits.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

using State = OpenPut::State;

/// So that steps can still be released and deleted when a put is refused for lack of room.
constexpr std::int64_t journal_margin_bytes = 512 << 10;

}  // namespace

void Admission::handle(const Admit& request) {
  const auto& [ticket, who, header, box, store, reserve, patience, transaction, resent, labels] =
      request;
  check_step(header.step);
  Task& task = ledger_.running_task(ticket, who);
  Variable& variable = ledger_.catalog.to_write(task, who.rank, header.name);
  if (transaction != 0) transactions_.check_open(who, transaction);
  const bool is_new = check_order(variable, task, request);
  auto precedent = is_new ? find_precedent(variable, header, box) : std::nullopt;
  const StepState* known = is_new ? variable.find(header.step) : nullptr;
  if (known) check_agreement(*known, header, box);
  const bool is_partial = known && (!header.shape || box != Box::whole(*header.shape));
  if (is_partial) check_labels(known->labels, labels);
  if (Journal* journal = ledger_.changes.journal) journal->make_room(journal_margin_bytes);
  const auto metadata_bytes = ledger_.metadata_bytes() + ledger_.storage.attrs.metadata_bytes();
  if (metadata_bytes > ledger_.most_metadata_bytes) {
    throw Error(ErrorCode::full, Memory::metadata_complaint(metadata_bytes, ledger_.memory_bytes));
  }

  const BlockId block = ++last_block_;  // A new step is named after its first.
  OpenPut& put = renew(ledger_.puts, ticket);
  put.who = who;
  put.patience = patience;
  put.variable = &variable;
  put.step = header.step;
  put.step_id = put.block = block;
  put.store = store;
  put.reserve = reserve;
  put.writer = task.state.number;
  put.box = box;
  put.transaction = transaction;

  if (precedent) put.expected = std::make_unique<Expected>(std::move(precedent->expected));
  if (precedent && precedent->undigested) {
    ++precedent->undigested->open_gets;
    ledger_.mail.post(DigestStep{{variable.id, put.step, precedent->undigested->id, ticket},
                                 variable.header(put.step, *precedent->undigested),
                                 put.expected->parts});
  }
  ledger_.enlist(variable, task, who);
  if (is_new && !(put.expected && put.expected->is_redundant)) {
    if (StepState* state = variable.open(header, box.ndim(), block, put.writer)) {
      put.step_id = state->id;
      if (!is_partial) state->labels.clear();
      merge_labels(state->labels, labels);
    }
    note_pace(variable, task, request);
  }
  if (transaction != 0) transactions_.add(ticket, put);
  ledger_.move_writer(variable,
                      [&] { variable.writers.begin_put(put.who, put.step, !variable.plan); });
  if (resent && !is_new) variable.writers.spend_repeat(who, put.step);
  put.is_counted = variable.plan && !resent && (!is_new || transaction == 0);
  if (variable.plan)
    put.earlier_puts = variable.writers.count_put(who, put.step, box, put.is_counted);

  if (precedent && precedent->undigested) return ledger_.set_state(ticket, put, State::admitted);
  if (const StepState* state = put.step_state(); !state || state->admitted) {
    std::optional<WaitGraph> unused;
    try_admit(ticket, put, unused);
  } else {
    // A reader that these news let go on no longer waits, so the queue is looked at after them.
    ledger_.set_state(ticket, put, State::held);
    untried_.push_back(ticket);
  }
}

void Admission::note_pace(Variable& variable, Task& task, const Admit& request) {
  if (!variable.plan || task.roles.size() == 1) return;
  Step& front = task.front[request.who.rank];
  front = std::max(front, request.header.step);
  variable.lags = variable.lags || request.header.step + variable.plan->queue < front;
}

void Admission::handle(StepDigested& result) {
  const auto& [variable_id, step, step_id, ticket] = result.purpose;
  Variable* variable = ledger_.catalog.find(variable_id);
  if (!variable) return;
  if (!ticket) return variable->released.digested(result);
  const bool is_void = !variable->find(step, step_id) && !variable->released.find(step);
  variable->unpin(step, step_id);
  const auto found = ledger_.puts.find(*ticket);
  if (found == ledger_.puts.end()) return;
  OpenPut& put = found->second;
  for (const DigestedTile& tile : result.tiles) put.expected->digest += tile.digest;
  if (is_void && !put.expected->is_redundant) {  // The step has been freed meanwhile.
    put.expected.reset();
  } else if (const auto& failure = result.failure) {
    return ledger_.mail.fail(*ticket, failure->code,
                             "it cannot be compared with what a reader has been given of the step, "
                             "as " +
                                 failure->message);
  }
  send_admitted(*ticket, put, false);
}

void Admission::handle(const Starved& notice) {
  const auto found = ledger_.puts.find(notice.ticket);
  if (found == ledger_.puts.end()) return;
  ledger_.set_state(notice.ticket, found->second, State::starved);
  unjudged_[notice.ticket] = notice;
  if (found->second.expired) time_out(notice.ticket, found->second);
}

void Admission::handle(const Fed& notice) {
  unjudged_.erase(notice.ticket);
  const auto found = ledger_.puts.find(notice.ticket);
  if (found != ledger_.puts.end()) ledger_.set_state(notice.ticket, found->second, State::admitted);
}

void Admission::handle(const Indexed& block) {
  const auto entry = ledger_.puts.extract(block.ticket);
  if (!entry) return;  // It is a transaction's.
  const OpenPut& put = entry.mapped();
  accept(block.ticket, put, block.attrs);
  if (!put.step_state()) {
    if (!put.expected || !put.expected->is_redundant)
      put.variable->free_stray(put.step, put.step_id);
  } else if (put.transaction == 0) {
    put.variable->commit(put.step, put.box, block.fresh, block.attrs);
    if (!put.variable->touched.empty()) ledger_.stir(*put.variable);
  }
}

void Admission::accept(Ticket ticket, const OpenPut& put, const std::string& attrs) {
  ledger_.mail.to_gateway(Accepted{ticket});
  if (put.transaction != 0) transactions_.acknowledge(put, attrs);
  close(put);
}

void Admission::handle(const From<wire::Finish>& request) {
  const Who& who = request.who;
  Task& task = ledger_.running_task(request.ticket, who);
  Variable& variable = ledger_.catalog.to_write(task, who.rank, request.body.name);
  if (!variable.writers.knows(who.task)) ledger_.enlist(variable, task, who);
  const auto floors = variable.writers.floors();
  bool is_news = false;
  if (task.state.last) {
    is_news = variable.writers.finish(who);
  } else if (const auto* rank = variable.writers.find(who); rank && rank->mark.reach >= 0) {
    variable.writers.move(who, std::max(rank->mark.position, rank->mark.reach + 1));
  }
  ledger_.changes.rank(variable, who.task, who.rank);
  variable.settle();
  ledger_.news = ledger_.news || is_news || floors != variable.writers.floors();
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Admission::handle(const From<wire::Expire>& request) {
  const auto found = ledger_.puts.find(request.ticket);
  if (found == ledger_.puts.end()) return;
  found->second.expired = true;
  if (found->second.state == State::held) untried_.push_back(request.ticket);
  if (found->second.state == State::starved) time_out(request.ticket, found->second);
}

void Admission::handle(const From<wire::Await>& request) {
  const auto found = ledger_.puts.find(request.ticket);
  if (found == ledger_.puts.end()) return;
  found->second.patience = request.body.patience;
  ledger_.news = true;
}

void Admission::handle(const Withdraw& notice) {
  const auto entry = ledger_.puts.extract(notice.ticket);
  if (!entry) return;
  const OpenPut& put = entry.mapped();
  if (put.reserve) ledger_.mail.answer(notice.ticket, wire::Done{});  // If it has been abandoned.
  unjudged_.erase(notice.ticket);
  note_unmade(put, notice.cause);
  if (put.transaction != 0) transactions_.withdraw(put);
  close(put);
  if (put.step_state()) put.variable->withdraw(put.step);
  ledger_.stir(*put.variable);
}

void Admission::note_unmade(const OpenPut& put, Cause cause) {
  Writers& writers = put.variable->writers;
  const Task* task = ledger_.roster.find(put.who.task);
  const bool may_restart = task && task->plan().restarts && task->live.contains(put.who.rank);
  if (may_restart && task->is_pausing) cause = Cause::cut_short;
  const bool has_effect = put.step_state() || put.expected;
  if (put.is_counted) writers.uncount_put(put.who, put.step, put.box);
  if (cause == Cause::cut_short && !may_restart) {
    writers.lose(put.step, describe(put.who) + " failed in a put");
  } else if (cause == Cause::cut_short && has_effect) {
    put.variable->lose_put(put.step);
    writers.go_back(put.who,
                    {put.step, put.earlier_puts});  // The step stays open for the next attempt.
  } else if (cause == Cause::refused && has_effect && put.transaction == 0) {
    writers.note_refusal(put.who, {put.step, put.earlier_puts});
  }
  ledger_.news = ledger_.news || cause == Cause::cut_short;
}

void Admission::handle(const Uncovered& answer) {
  Variable* variable = ledger_.catalog.find(answer.order.variable);
  if (!variable) return;
  variable->uncover(answer);
  ledger_.stir(*variable);
}

void Admission::close(const OpenPut& put) {
  if (!ledger_.is_persistent()) return;
  put.variable->writers.end_put(put.who);
  ledger_.changes.rank(*put.variable, put.who.task, put.who.rank);
}

void Admission::revisit() {
  std::optional<WaitGraph> graph;
  admit_held(graph);
  for (std::size_t next = 0; next < untried_.size(); ++next) {
    const auto found = ledger_.puts.find(untried_[next]);
    if (found == ledger_.puts.end() || found->second.state != State::held) continue;
    auto& [ticket, put] = *found;
    if (!try_admit(ticket, put, graph).empty() && put.expired) time_out(ticket, put);
  }
  untried_.clear();
  for (const auto& [wait, crowd] : QueueHeads(ledger_, State::starved)) {
    holds_.note(ledger_.puts.at(crowd.front()), nullptr);
  }
  holds_.end_others();
}

// A task's later steps of a variable wait behind its earliest, and the earliest of all go first.
void Admission::admit_held(std::optional<WaitGraph>& graph) {
  const auto& crowds = ledger_.waiting_puts;
  const auto add_head = [&](const OpenPut::Wait& wait) {
    if (wait.state != State::held) return;
    heads_.emplace_back(wait.step, wait);
    std::ranges::push_heap(heads_, std::greater{});
  };
  for (const auto& [wait, crowd] : QueueHeads(ledger_)) add_head(wait);
  while (!heads_.empty()) {
    std::ranges::pop_heap(heads_, std::greater{});
    const OpenPut::Wait wait = heads_.back().second;
    heads_.pop_back();
    const Ticket ticket = crowds.lower_bound(wait)->second.front();
    OpenPut& put = ledger_.puts.at(ticket);
    const Readers holding = try_admit(ticket, put, graph);
    for (const Reader* reader : holding) holds_.note(put, reader);
    if (!holding.empty()) continue;
    const auto next = crowds.lower_bound(wait);
    if (next != crowds.end() && next->first.variable == wait.variable &&
        next->first.writer == wait.writer) {
      add_head(next->first);
    }
  }
}

void Admission::judge() {
  if (unjudged_.empty() || shed_for_room(ledger_)) return;
  Relief relief(ledger_);
  const bool is_gridlocked = all_await_each_other(ledger_);
  for (const auto& [wait, crowd] : QueueHeads(ledger_, State::starved)) {
    for (const Ticket ticket : crowd) {
      const auto found = unjudged_.find(ticket);
      if (found == unjudged_.end()) continue;
      const Starved& notice = found->second;
      const OpenPut& put = ledger_.puts.at(ticket);
      if (!is_gridlocked && awaits_earlier_blocks(put)) continue;
      if (!notice.fits && (notice.busy || relief.can_feed(put, notice.viewers))) continue;
      const auto kind = notice.fits ? Verdict::Kind::proceed : Verdict::Kind::hopeless;
      ledger_.mail.send(put.store, Verdict{ticket, kind, notice.serial});
      unjudged_.erase(found);
    }
  }
}

void Admission::time_out(Ticket ticket, const OpenPut& put) {
  const auto reason = text("the time ran out while it ", describe(ledger_, put),
                           ". Allow it longer, or raise `queue` or `memory`.");
  // Only the store can tell whether a starved put has just found room after all.
  if (put.state == State::starved) {
    return ledger_.mail.send(put.store, Verdict{ticket, Verdict::Kind::late, 0, reason});
  }
  ledger_.mail.fail(ticket, ErrorCode::timeout, reason);
  handle(Withdraw{ticket});
}

Readers Admission::try_admit(Ticket ticket, OpenPut& put, std::optional<WaitGraph>& graph) {
  StepState* state = put.step_state();
  if (!state && !put.reserve && !put.expected) {  // Nobody will read it, so it is not even copied.
    accept(ticket, put);
    ledger_.puts.erase(ticket);
    return {};
  }
  const bool first = state && !state->admitted;
  if (first) {
    Readers full = full_queues(put);
    const auto is_holding = [&](const Reader* reader) {
      if (reader->task == put.writer) return false;
      if (!is_waiting(ledger_, *reader)) return true;
      if (!graph) graph = wait_graph(ledger_);
      return !graph->waits_for(reader->plan().task, put.who.task);
    };
    const auto overflowing = std::ranges::partition(full, is_holding);
    if (overflowing.size() < full.size()) {
      full.erase(overflowing.begin(), overflowing.end());
      return full;
    }
    for (Reader* reader : full) {
      if (reader->task != put.writer) warn_of_overflow(ledger_, *put.variable, *reader);
    }
    put.variable->admit(put.step, *state);
    graph.reset();
  }
  ledger_.set_state(ticket, put, State::admitted);
  send_admitted(ticket, put, first);
  return {};
}

void Admission::send_admitted(Ticket ticket, const OpenPut& put, bool first) {
  const StepState* state = put.step_state();
  const Variable& variable = *put.variable;
  const Policy policy = state ? variable.policy : Policy::rad;
  Admitted admitted;  // Braces would clear all its bytes first, which takes as long as the rest.
  admitted.ticket = ticket;
  admitted.step_id = put.step_id;
  admitted.block = put.block;
  admitted.policy = policy;
  admitted.in_order = state && !variable.kept();
  admitted.writer = put.writer;
  if (!variable.run.empty()) admitted.name = variable.name;
  if (state && !state->put_as.empty()) admitted.name = state->put_as;
  for (const auto& [task, reader] : variable.readers) {
    if (!reader.wants(put.step) || reader.ended()) admitted.uninterested.push_back(task);
  }
  if (first && (policy == Policy::sahr || policy == Policy::rasia)) {
    for (const NodeId node : variable.plugin_gateways) {
      ledger_.mail.send(node, StepBegun{variable.header(put.step, *state), state->id, policy,
                                        admitted.uninterested});
    }
  }
  if (put.expected) admitted.expected = *put.expected;
  admitted.is_withheld = put.transaction != 0;
  ledger_.mail.to_gateway(std::move(admitted));
}

}  // namespace hetstage::server
