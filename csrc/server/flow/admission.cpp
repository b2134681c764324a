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
  OpenPut& put = renew(ledger_.puts, ticket);
  put.who = who;
  put.patience = patience;
  put.variable = &variable;
  put.step = header.step;
  put.step_id = put.block = block;
  put.store = store;
  put.reserve = reserve;
  put.writer = task.state.number;
  if (!header.shape) put.corner = std::make_unique<Dims>(corner);
  if (is_new && variable.needed(put.step)) {
    put.step_id = variable.open(header, corner.size(), block, put.writer).id;
  }
  const auto floors = variable.writers.floors();
  variable.writers.begin_put(who, put.step, is_new);
  if (floors != variable.writers.floors()) stir(variable);
  if (const StepState* state = put.step_state(); state && state->admitted) {
    std::optional<WaitGraph> unused;
    try_admit(ticket, put, unused);
  } else {
    // A reader that these news let go on no longer waits, so the queue is looked at after them.
    ledger_.set_state(ticket, put, State::held);
  }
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
  const OpenPut& put = entry.mapped();
  ledger_.mail.to_gateway(Accepted{block.ticket});
  close(put);
  const StepState* state = put.step_state();
  if (!state) return ledger_.mail.to_all(FreeStep{put.step_id});
  const bool first = !state->has_blocks;
  put.variable->commit(put.step, block, put.corner.get());
  if (!state->complete && put.variable->closed(put.step)) {
    writers_moved(*put.variable);
  } else if (first || state->complete) {
    stir(*put.variable);
  }
}

void Admission::handle(const From<wire::Finish>& request) {
  const Who& who = request.who;
  Task& task = ledger_.running_task(who);
  Variable& variable = ledger_.catalog.to_write(task, request.body.name);
  if (!variable.writers.knows(who.task)) enlist(variable, task, who);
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
  if (found->second.state == State::held) expired_.push_back(request.ticket);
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
  const auto& crowds = ledger_.waiting_puts;
  for (auto next = crowds.begin(); next != crowds.end() && next->first.state == State::held;) {
    const auto& crowd = next++->second;  // It goes with its last put.
    for (auto left = crowd.size(); left > 0; --left) {
      if (!try_admit(crowd.front(), ledger_.puts.at(crowd.front()), graph)) break;
    }
  }
  for (const Ticket ticket : std::exchange(expired_, {})) {
    const auto late = ledger_.puts.find(ticket);
    if (late != ledger_.puts.end() && late->second.state == State::held)
      time_out(ticket, late->second);
  }
  report_holds();
}

void Admission::report_holds() {
  const auto& crowds = ledger_.waiting_puts;
  for (auto next = crowds.lower_bound({State::starved}); next != crowds.end(); ++next) {
    holds_.insert(hold_of(ledger_.puts.at(next->second.front()), ""));
  }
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
  Relief relief(ledger_);
  std::erase_if(unjudged_, [&](const auto& entry) {
    const auto& [ticket, notice] = entry;
    const OpenPut& put = ledger_.puts.at(ticket);
    if (awaits_earlier_blocks(put)) return false;
    if (!notice.fits && (notice.busy || relief.can_feed(put, notice.viewers))) return false;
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
  ledger_.set_state(ticket, put, State::admitted);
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

void Admission::stir(Variable& variable) {
  // The end of one stream ends a `steps` of several, and files are made of several variables.
  if (variable.writers.ended() || !ledger_.streams.empty()) return writers_moved(variable);
  variable.settle();
  if (ledger_.stirred.empty() || ledger_.stirred.back() != &variable)
    ledger_.stirred.push_back(&variable);
}

void Admission::writers_moved(Variable& variable) {
  variable.settle();
  ledger_.news = true;
}

}  // namespace hetstage::server
