#include "server/flow/streams/put_control.hpp"

#include "base/text.hpp"
#include "server/flow/streams/late_puts.hpp"
#include "server/flow/streams/local_blocks.hpp"
#include "server/flow/streams/put_order.hpp"
#include "server/flow/waits/out_of_space.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

using State = OpenPut::State;

/// Journal space kept free, so that releases and deletes still work when puts are refused.
constexpr std::int64_t journal_margin_bytes = 512 << 10;

}  // namespace

void PutControl::handle(const AdmitPut& request) {
  const auto& [key, client, header, box, store, reserve, wait_mode, transaction, resent, labels,
               local] = request;
  check_step(header.step);
  Task& task = flow_.running_task(key, client);
  Variable& variable = flow_.catalog.to_write(task, client.rank, header.name);
  if (transaction != 0) transactions_.check_open(client, transaction);
  const bool is_new = check_order(variable, task, request);
  const StepState* known = is_new ? variable.find(header.step) : nullptr;
  const Box stored = known ? stored_box(*known, request, task.state.number) : box;
  auto late = is_new ? plan_late_put_check(variable, header, box) : std::nullopt;
  if (late && local) throw late_put_error("would add blocks to it");
  if (known) check_agreement(*known, header, stored);
  const bool is_partial = known && (!header.shape || box != Box::whole(*header.shape));
  if (is_partial) check_labels(known->labels, labels);
  if (Journal* journal = flow_.changes.journal) journal->make_room(journal_margin_bytes);
  const auto metadata_bytes = flow_.metadata_bytes() + flow_.storage.attrs.metadata_bytes();
  if (metadata_bytes > flow_.most_metadata_bytes) {
    throw Error(ErrorCode::full,
                MemoryBudget::explain_metadata(metadata_bytes, flow_.memory_bytes));
  }

  const BlockId block = ++last_block_;  // A new step takes the id of its first block.
  OpenPut& put = renew(flow_.puts, key);
  put.client = client;
  put.wait_mode = wait_mode;
  put.variable = &variable;
  put.step = header.step;
  put.step_id = put.block = block;
  put.store = store;
  put.reserve = reserve;
  put.writer = task.state.number;
  put.box = stored;
  put.transaction = transaction;

  if (late) put.expected = std::make_unique<ExpectedContents>(std::move(late->expected));
  if (late && late->undigested) {
    ++late->undigested->open_gets;
    flow_.mail.post(DigestStep{{variable.id, put.step, late->undigested->id, key},
                               variable.header(put.step, *late->undigested),
                               put.expected->parts});
  }
  flow_.add_writer(variable, task, client);
  if (is_new && !(put.expected && put.expected->is_redundant)) {
    if (StepState* state = variable.open(header, box.ndim(), block, put.writer)) {
      put.step_id = state->id;
      state->is_local = local.has_value();
      if (local) variable.table_of(*state).reserve(stored);
      if (!is_partial) state->labels.clear();
      merge_labels(state->labels, labels);
    }
    note_pace(variable, task, request);
  }
  if (transaction != 0) transactions_.add(key, put, local);
  flow_.move_writer(variable,
                    [&] { variable.writers.begin_put(put.client, put.step, !variable.plan); });
  if (resent && !is_new) variable.writers.spend_repeat(client, put.step);
  put.is_counted = variable.plan && !resent && (!is_new || transaction == 0);
  if (variable.plan)
    put.earlier_puts = variable.writers.count_put(client, put.step, box, put.is_counted);

  if (late && late->undigested) return flow_.set_state(key, put, State::admitted);
  if (const StepState* state = put.step_state(); !state || state->admitted) {
    KnownWaits unused;
    try_admit(key, put, unused);
  } else {
    // Tried in `wake_writers`, after the readers: one that this put unblocks no longer counts as
    // waiting.
    flow_.set_state(key, put, State::throttled);
    untried_.push_back(key);
  }
}

void PutControl::note_pace(Variable& variable, Task& task, const AdmitPut& request) {
  if (!variable.plan || task.roles.size() == 1 || request.key.is_replay()) return;
  Step& front = task.front[request.client.rank];
  front = std::max(front, request.header.step);
  variable.lags = variable.lags || request.header.step + variable.plan->queue < front;
}

void PutControl::handle(StepDigested& result) {
  const auto& [variable_id, step, step_id, key] = result.purpose;
  Variable* variable = flow_.catalog.find(variable_id);
  if (!variable) return;
  if (!key) return variable->released.digested(result);
  const bool is_void = !variable->find(step, step_id) && !variable->released.find(step);
  variable->unpin(step, step_id);
  const auto found = flow_.puts.find(*key);
  if (found == flow_.puts.end()) return;
  OpenPut& put = found->second;
  for (const DigestedTile& tile : result.tiles) put.expected->digest += tile.digest;
  if (is_void && !put.expected->is_redundant) {  // The step has been freed meanwhile.
    put.expected.reset();
  } else if (const auto& failure = result.failure) {
    return flow_.mail.fail(*key, failure->code,
                           "it cannot be compared with what a reader has been given of the step, "
                           "as " +
                               failure->message);
  }
  send_admitted(*key, put, false);
}

void PutControl::handle(const OutOfSpace& notice) {
  const auto found = flow_.puts.find(notice.key);
  if (found == flow_.puts.end()) return;
  flow_.set_state(notice.key, found->second, State::out_of_space);
  undecided_[notice.key] = notice;
  if (found->second.expired) time_out(notice.key, found->second);
}

void PutControl::handle(const SpaceGranted& notice) {
  undecided_.erase(notice.key);
  const auto found = flow_.puts.find(notice.key);
  if (found != flow_.puts.end()) flow_.set_state(notice.key, found->second, State::admitted);
}

void PutControl::handle(const PutIndexed& block) {
  const auto entry = flow_.puts.extract(block.key);
  if (!entry) return;  // TransactionControl handles this one.
  const OpenPut& put = entry.mapped();
  accept(block.key, put, block.attrs);
  StepState* state = put.step_state();
  if (!state) {
    if (!put.expected || !put.expected->is_redundant)
      put.variable->free_stray(put.step, put.step_id);
  } else if (put.transaction == 0) {
    // A list that a reader has been given must stay as it is.
    if (put.box.empty() && state->given != StepState::Given::all) {
      put.variable->table_of(*state).add({put.variable->id, put.step, put.step_id, put.block,
                                          put.writer, put.client.rank, put.store, put.box});
    }
    put.variable->commit(put.step, put.box, block.new_elements, block.attrs);
    if (!put.variable->touched.empty()) flow_.note_put_progress(*put.variable);
  }
}

void PutControl::accept(RequestKey key, const OpenPut& put, const std::string& attrs) {
  flow_.mail.to_gateway(PutDone{key});
  if (put.transaction != 0) transactions_.acknowledge(put, attrs);
  close(put);
}

void PutControl::handle(const From<wire::Finish>& request) {
  const ClientId& client = request.client;
  Task& task = flow_.running_task(request.key, client);
  Variable& variable = flow_.catalog.to_write(task, client.rank, request.body.name);
  if (!variable.writers.knows(client.task)) flow_.add_writer(variable, task, client);
  const auto floors = variable.writers.floors();
  bool wakes_readers = false;
  if (task.state.last) {
    wakes_readers = variable.writers.finish(client);
  } else if (const auto* rank = variable.writers.find(client); rank && rank->cursor.reach >= 0) {
    variable.writers.move(client, std::max(rank->cursor.position, rank->cursor.reach + 1));
  }
  flow_.changes.rank(variable, client.task, client.rank);
  variable.complete_closed_steps();
  flow_.must_recheck_reads =
      flow_.must_recheck_reads || wakes_readers || floors != variable.writers.floors();
  flow_.mail.answer(request.key, wire::Done{});
}

void PutControl::handle(const From<wire::ExpireRequest>& request) {
  const auto found = flow_.puts.find(request.key);
  if (found == flow_.puts.end()) return;
  found->second.expired = true;
  if (found->second.state == State::throttled) untried_.push_back(request.key);
  if (found->second.state == State::out_of_space) time_out(request.key, found->second);
}

void PutControl::handle(const From<wire::AwaitPut>& request) {
  const auto found = flow_.puts.find(request.key);
  if (found == flow_.puts.end()) return;
  found->second.wait_mode = request.body.wait_mode;
  flow_.must_recheck_reads = true;
}

void PutControl::handle(const RequestCancelled& notice) {
  const auto entry = flow_.puts.extract(notice.key);
  if (!entry) return;
  const OpenPut& put = entry.mapped();
  if (put.reserve) flow_.mail.answer(notice.key, wire::Done{});  // Answers an abandoning Commit.
  undecided_.erase(notice.key);
  note_failed_put(put, notice.cause);
  if (put.transaction != 0) transactions_.withdraw(put);
  close(put);
  if (put.step_state()) put.variable->withdraw(put.step);
  flow_.note_put_progress(*put.variable);
}

void PutControl::note_failed_put(const OpenPut& put, CancelCause cause) {
  Writers& writers = put.variable->writers;
  const Task* task = flow_.task_table.find(put.client.task);
  const bool may_restart = task && task->plan().restarts && task->live.contains(put.client.rank);
  if (may_restart && task->is_pausing) cause = CancelCause::cut_short;
  const bool has_effect = put.step_state() || put.expected;
  if (put.is_counted) writers.uncount_put(put.client, put.step, put.box);
  if (cause == CancelCause::cut_short && !may_restart) {
    writers.lose(put.step, describe(put.client) + " failed in a put");
  } else if (cause == CancelCause::cut_short && has_effect) {
    put.variable->lose_put(put.step);
    writers.go_back(put.client,
                    {put.step, put.earlier_puts});  // The step stays open for the next attempt.
  } else if (cause == CancelCause::refused && has_effect && put.transaction == 0) {
    writers.note_refusal(put.client, {put.step, put.earlier_puts});
  }
  flow_.must_recheck_reads = flow_.must_recheck_reads || cause == CancelCause::cut_short;
}

void PutControl::handle(const BlocksDiscarded& answer) {
  Variable* variable = flow_.catalog.find(answer.request.variable);
  if (!variable) return;
  variable->apply_discard(answer);
  flow_.note_put_progress(*variable);
}

void PutControl::close(const OpenPut& put) {
  if (!flow_.is_persistent()) return;
  put.variable->writers.end_put(put.client);
  flow_.changes.rank(*put.variable, put.client.task, put.client.rank);
}

void PutControl::wake_writers() {
  KnownWaits waits;
  admit_throttled(waits);
  for (std::size_t next = 0; next < untried_.size(); ++next) {
    const auto found = flow_.puts.find(untried_[next]);
    if (found == flow_.puts.end() || found->second.state != State::throttled) continue;
    auto& [key, put] = *found;
    if (!try_admit(key, put, waits).empty() && put.expired) time_out(key, put);
  }
  untried_.clear();
  for (const auto& [wait, waiters] : QueueHeads(flow_, State::out_of_space)) {
    stalls_.note(flow_.puts.at(waiters.front()), nullptr);
  }
  stalls_.end_others();
}

// Admits throttled puts, lowest step first. A task's later steps of a variable wait behind its
// earliest.
void PutControl::admit_throttled(KnownWaits& waits) {
  const auto& queues = flow_.waiting_puts;
  const auto add_head = [&](const OpenPut::Wait& wait) {
    if (wait.state != State::throttled) return;
    heads_.emplace_back(wait.step, wait);
    std::ranges::push_heap(heads_, std::greater{});
  };
  for (const auto& [wait, waiters] : QueueHeads(flow_)) add_head(wait);
  while (!heads_.empty()) {
    std::ranges::pop_heap(heads_, std::greater{});
    const OpenPut::Wait wait = heads_.back().second;
    heads_.pop_back();
    const RequestKey key = queues.lower_bound(wait)->second.front();
    OpenPut& put = flow_.puts.at(key);
    const Readers holding = try_admit(key, put, waits);
    for (const Reader* reader : holding) stalls_.note(put, reader);
    if (!holding.empty()) continue;
    const auto next = queues.lower_bound(wait);
    if (next != queues.end() && next->first.variable == wait.variable &&
        next->first.writer == wait.writer) {
      add_head(next->first);
    }
  }
}

void PutControl::decide_out_of_space() {
  if (undecided_.empty() || drop_for_room(flow_)) return;
  SpaceForecast forecast(flow_);
  const bool is_gridlocked = all_await_each_other(flow_);
  for (const auto& [wait, waiters] : QueueHeads(flow_, State::out_of_space)) {
    for (const RequestKey key : waiters) {
      const auto found = undecided_.find(key);
      if (found == undecided_.end()) continue;
      const OutOfSpace& notice = found->second;
      const OpenPut& put = flow_.puts.at(key);
      if (!is_gridlocked && last_incomplete_before(put)) continue;
      if (!notice.fits && (notice.busy || forecast.may_get_space(put, notice.viewers))) continue;
      const auto kind = notice.fits ? SpaceDecision::Kind::proceed : SpaceDecision::Kind::hopeless;
      flow_.mail.send(put.store, SpaceDecision{key, kind, notice.serial});
      undecided_.erase(found);
    }
  }
}

void PutControl::time_out(RequestKey key, const OpenPut& put) {
  const auto reason = text("the time ran out while it ", describe(flow_, put),
                           ". Allow it longer, or raise `queue` or `memory`.");
  // Only the store knows whether the put has just found space after all.
  if (put.state == State::out_of_space) {
    return flow_.mail.send(put.store, SpaceDecision{key, SpaceDecision::Kind::late, 0, reason});
  }
  flow_.mail.fail(key, ErrorCode::timeout, reason);
  handle(RequestCancelled{key});
}

Readers PutControl::try_admit(RequestKey key, OpenPut& put, KnownWaits& waits) {
  auto& graph = waits.graph;
  StepState* state = put.step_state();
  if (!state && !put.reserve && !put.expected) {  // Nobody will read it, so it is not even copied.
    accept(key, put);
    flow_.puts.erase(key);
    return {};
  }
  const bool first = state && !state->admitted;
  if (first) {
    Readers full = key.is_replay() ? Readers{} : full_queues(put);
    const auto is_holding = [&](const Reader* reader) {
      if (reader->task == put.writer) return false;
      if (std::ranges::count(waits.running, reader->task) > 0) return true;
      if (!graph && !is_waiting(flow_, *reader)) return waits.running.push_back(reader->task), true;
      if (!graph) graph = wait_graph(flow_);
      return !graph->waits_for(reader->plan().task, put.client.task);
    };
    const auto overflowing = std::ranges::partition(full, is_holding);
    if (overflowing.size() < full.size()) {
      full.erase(overflowing.begin(), overflowing.end());
      return full;
    }
    for (Reader* reader : full) {
      if (reader->task != put.writer) warn_of_overflow(flow_, *put.variable, *reader);
    }
    put.variable->admit(put.step, *state);
    graph.reset();
  }
  flow_.set_state(key, put, State::admitted);
  send_admitted(key, put, first);
  return {};
}

void PutControl::send_admitted(RequestKey key, const OpenPut& put, bool first) {
  const StepState* state = put.step_state();
  const Variable& variable = *put.variable;
  const Policy policy = state ? variable.policy : Policy::rad;
  PutAdmitted admitted;  // No braces: zeroing it first would double this function's time.
  admitted.key = key;
  admitted.step_id = put.step_id;
  admitted.block = put.block;
  admitted.policy = policy;
  admitted.in_order = state && !variable.kept();
  admitted.writer = put.writer;
  admitted.rank = put.client.rank;
  if (put.box.ndim() > 0) admitted.first_row = put.box.lo[0];
  if (!variable.run.empty()) admitted.name = variable.name;
  if (state && !state->put_as.empty()) admitted.name = state->put_as;
  for (const auto& [task, reader] : variable.readers) {
    if (!reader.wants(put.step) || reader.ended()) admitted.uninterested.push_back(task);
    if (queue_rules::is_lossy(reader.plan()) || !reader.plan().share.empty()) {
      admitted.unpredictable.push_back(task);
    }
  }
  if (first && (policy == Policy::sahr || policy == Policy::rasia)) {
    for (const NodeId node : variable.plugin_gateways) {
      flow_.mail.send(node, StepBegun{variable.header(put.step, *state), state->id, policy,
                                      admitted.uninterested});
    }
  }
  if (put.expected) admitted.expected = *put.expected;
  admitted.is_withheld = put.transaction != 0;
  flow_.mail.to_gateway(std::move(admitted));
}

}  // namespace hetstage::server
