#include "server/flow/admission.hpp"

#include "server/flow/starvation.hpp"
#include "server/flow/waits.hpp"
#include "wire/text.hpp"

namespace hetstage::server {
namespace {

using State = OpenPut::State;

/// So that steps can still be released and deleted when a put is refused for lack of room.
constexpr std::int64_t journal_margin_bytes = 512 << 10;

bool is_declared_writer(const wire::VariablePlan& plan, const Who& who) {
  return std::ranges::any_of(plan.writers, [&](const wire::WriterPlan& writer) {
    return writer.task == who.task &&
           (writer.ranks.empty() || std::ranges::count(writer.ranks, who.rank) > 0);
  });
}

Hold hold_of(const OpenPut& put, const std::string& reader) {
  return {put.variable->name, put.step, put.who.outside ? "" : put.who.task, reader};
}

}  // namespace

void Admission::handle(const Admit& request) {
  const auto& [ticket, who, header, corner, store, reserve, patience] = request;
  check_step(header.step);
  Task& task = ledger_.running_task(who);
  Variable& variable = ledger_.catalog.to_write(task, header.name);
  const bool is_new = check_order(variable, who, header.step);
  if (is_new) variable.check(header, corner);
  if (Journal* journal = ledger_.changes.journal) journal->make_room(journal_margin_bytes);

  enlist(variable, task, who);
  const BlockId block = ++last_block_;  // A new step is named after its first.
  OpenPut& put = ledger_.puts[ticket] = {who,   patience, &variable, header.step,      block,
                                         block, store,    reserve,   task.state.number};
  if (!header.shape) put.corner = corner;
  if (is_new && variable.needed(put.step)) {
    put.step_id = variable.open(header, corner.size(), block, put.writer).id;
  }
  const auto floors = std::pair(variable.writers.floor(), variable.writers.speaking_floor());
  variable.writers.begin_put(who, put.step, is_new);
  if (floors != std::pair(variable.writers.floor(), variable.writers.speaking_floor())) {
    writers_moved(variable);
  }
  if (const StepState* state = put.step_state(); state && state->admitted) {
    std::optional<WaitGraph> unused;
    try_admit(ticket, put, unused);
  } else {
    // A reader that these news let go on no longer waits, so the queue is looked at after them.
    ledger_.held.emplace(put.step, ticket);
  }
}

void Admission::handle(const Starved& notice) {
  const auto found = ledger_.puts.find(notice.ticket);
  if (found == ledger_.puts.end()) return;
  found->second.state = State::starved;
  starved_[notice.ticket] = hold_of(found->second, "");
  unjudged_[notice.ticket] = notice;
  if (found->second.expired) time_out(notice.ticket, found->second);
}

void Admission::handle(const Fed& notice) {
  starved_.erase(notice.ticket);
  unjudged_.erase(notice.ticket);
  const auto found = ledger_.puts.find(notice.ticket);
  if (found != ledger_.puts.end()) found->second.state = State::admitted;
}

void Admission::handle(const Indexed& block) {
  const auto entry = ledger_.puts.extract(block.ticket);
  const OpenPut& put = entry.mapped();
  ledger_.mail.to_gateway(Accepted{block.ticket});
  close(put);
  const StepState* state = put.step_state();
  if (!state) return ledger_.mail.to_all(FreeStep{put.step_id});
  const bool first = !state->has_blocks;
  put.variable->commit(put.step, block, put.corner ? &*put.corner : nullptr);
  if (first || state->complete || put.variable->closed(put.step)) writers_moved(*put.variable);
}

void Admission::handle(const From<wire::Finish>& request) {
  const Who& who = request.who;
  Task& task = ledger_.running_task(who);
  Variable& variable = ledger_.catalog.to_write(task, request.body.name);
  if (!variable.writers.knows(who.task)) enlist(variable, task, who);
  if (task.state.last) {
    variable.writers.finish(who);
  } else if (const auto* rank = variable.writers.find(who); rank && rank->mark.reach >= 0) {
    variable.writers.move(who, std::max(rank->mark.position, rank->mark.reach + 1));
  }
  ledger_.changes.rank(variable, who.task, who.rank);
  writers_moved(variable);
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Admission::handle(const From<wire::Expire>& request) {
  const auto found = ledger_.puts.find(request.ticket);
  if (found == ledger_.puts.end()) return;
  found->second.expired = true;
  if (found->second.state == State::starved) time_out(request.ticket, found->second);
}

void Admission::handle(const Withdraw& notice) {
  const auto entry = ledger_.puts.extract(notice.ticket);
  if (!entry) return;
  const OpenPut& put = entry.mapped();
  if (put.reserve) ledger_.mail.answer(notice.ticket, wire::Done{});  // If it has been abandoned.
  ledger_.held.erase({put.step, notice.ticket});
  unjudged_.erase(notice.ticket);
  starved_.erase(notice.ticket);
  Writers& writers = put.variable->writers;
  const Task* task = ledger_.roster.find(put.who.task);
  if (task && task->plan().restarts && task->live.contains(put.who.rank)) {
    // The step stays open for the next attempt.
    const auto* rank = writers.find(put.who);
    if (notice.cut_short && rank) writers.move(put.who, std::min(rank->mark.position, put.step));
  } else if (notice.cut_short) {
    writers.lose(put.step, describe(put.who) + " failed in a put");
  }
  close(put);
  if (put.step_state()) put.variable->withdraw(put.step);
  writers_moved(*put.variable);
}

void Admission::handle(const Uncovered& answer) {
  Variable* variable = ledger_.catalog.find(answer.order.variable);
  if (!variable) return;
  variable->uncover(answer);
  writers_moved(*variable);
}

void Admission::close(const OpenPut& put) {
  if (!ledger_.is_persistent()) return;
  put.variable->writers.end_put(put.who);
  ledger_.changes.rank(*put.variable, put.who.task, put.who.rank);
}

void Admission::revisit() {
  std::optional<WaitGraph> graph;
  std::vector<Ticket> late;
  // The ranks of a task mostly wait to put the same step, and one answer does for all.
  std::tuple<const Variable*, Step, std::string_view> refused;
  for (auto next = ledger_.held.begin(); next != ledger_.held.end();) {
    const Ticket ticket = next->second;
    OpenPut& put = ledger_.puts.at(ticket);
    const decltype(refused) asked{put.variable, put.step, put.who.task};
    if (asked != refused && try_admit(ticket, put, graph)) {
      next = ledger_.held.erase(next);
      refused = {};
      continue;
    }
    if (put.expired) late.push_back(ticket);
    refused = asked;
    ++next;
  }
  for (const Ticket ticket : late) time_out(ticket, ledger_.puts.at(ticket));
  report_holds();
}

void Admission::report_holds() {
  for (const auto& [ticket, hold] : starved_) holds_.insert(hold);
  for (const Hold& hold : reported_) {
    if (!holds_.contains(hold)) ledger_.mail.post(Held{hold, false});
  }
  for (const Hold& hold : holds_) {
    if (!reported_.contains(hold)) ledger_.mail.post(Held{hold, true});
  }
  reported_.swap(holds_);
  holds_.clear();
}

void Admission::judge() {
  if (unjudged_.empty() || shed_for_room(ledger_)) return;
  std::erase_if(unjudged_, [this](const auto& entry) {
    const auto& [ticket, notice] = entry;
    const OpenPut& put = ledger_.puts.at(ticket);
    if (awaits_earlier_blocks(put)) return false;
    if (!notice.fits && (notice.busy || can_be_fed(ledger_, put, notice.viewers))) return false;
    const auto kind = notice.fits ? Verdict::Kind::proceed : Verdict::Kind::hopeless;
    ledger_.mail.send(put.store, Verdict{ticket, kind, notice.serial});
    return true;
  });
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

void Admission::enlist(Variable& variable, Task& task, const Who& who) {
  if (variable.plan) return;
  if (variable.writers.ended()) variable.begin_anew();
  if (!variable.writers.knows(who.task)) {
    for (const auto& [rank, sessions] : task.live) variable.writers.enlist(who.task, rank);
    ledger_.note_role(task, variable);
  }
  variable.writers.enlist(who.task, who.rank);
}

bool Admission::check_order(const Variable& variable, const Who& who, Step step) const {
  const Writers::Rank* rank = variable.writers.find(who);
  if (rank && rank->mark.position == before_all_steps && step < variable.passed_in_silence &&
      !variable.steps.contains(step)) {
    throw Error(ErrorCode::workflow,
                text("readers have gone on to step ", variable.passed_in_silence, ", because this ",
                     "rank had put nothing. Let every writing rank put a block of the first step, ",
                     "if only an empty one."));
  }
  if (!variable.plan) return true;
  if (!rank && is_declared_writer(*variable.plan, who)) {
    throw Error(ErrorCode::invalid, "this rank has finished the variable. Call finish last.");
  }
  if (!rank) {
    throw Error(ErrorCode::workflow, text("the workflow does not name ", describe(who),
                                          " as a writer of this variable. ",
                                          "Add it to the task's `writes`, or use another name."));
  }
  if (step < rank->mark.base) {
    throw Error(ErrorCode::invalid,
                text("earlier iterations have put the steps before ", rank->mark.base,
                     ". Put new steps in each, as by counting from $iteration."));
  }
  if (step < rank->last) {
    throw Error(ErrorCode::invalid, text("this rank has already moved on to step ", rank->last,
                                         ". In a workflow, put steps in increasing order."));
  }
  return step >= rank->mark.position;
}

bool Admission::try_admit(Ticket ticket, OpenPut& put, std::optional<WaitGraph>& graph) {
  StepState* state = put.step_state();
  if (!state && !put.reserve) {  // Nobody will read it, so it is not even copied.
    ledger_.mail.to_gateway(Accepted{ticket});
    close(put);
    ledger_.puts.erase(ticket);
    return true;
  }
  const bool first = state && !state->admitted;
  if (first) {
    bool held = false;
    for (const auto& reader : full_queues(put)) {
      if (!graph) graph = wait_graph(ledger_);
      if (reader == put.who.task || graph->waits_for(reader, put.who.task)) continue;
      holds_.insert(hold_of(put, reader));
      held = true;
    }
    if (held) return false;
    state->admitted = true;
    graph.reset();
  }
  put.state = State::admitted;
  const Variable& variable = *put.variable;
  const Policy policy = state ? variable.policy : Policy::rad;
  Admitted admitted{ticket, put.step_id, put.block, policy, state && !variable.kept()};
  admitted.writer = put.writer;
  if (!variable.run.empty()) admitted.name = variable.name;
  for (const auto& [task, reader] : variable.readers) {
    if (!reader.wants(put.step) || reader.ended()) admitted.uninterested.push_back(task);
  }
  if (first && (policy == Policy::sahr || policy == Policy::rasia)) {
    for (const NodeId node : variable.plugin_gateways) {
      ledger_.mail.send(node, StepBegun{variable.header(put.step, *state), state->id, policy,
                                        admitted.uninterested});
    }
  }
  ledger_.mail.to_gateway(std::move(admitted));
  return true;
}

void Admission::writers_moved(Variable& variable) {
  variable.settle();
  ledger_.news = true;
}

}  // namespace hetstage::server
