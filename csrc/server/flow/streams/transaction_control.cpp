#include "server/flow/streams/transaction_control.hpp"

#include "server/flow/flow_journal.hpp"
#include "server/core/heap_bytes.hpp"

namespace hetstage::server {
namespace {

using Phase = Transaction::Phase;

Transaction::Key transaction_key(const Who& who, wire::TransactionId id) {
  return {who.task, who.rank, id};
}

/// It sorts after the keys of puts, which are therefore erased first.
std::string journal_key(const Transaction::Key& key) {
  return std::apply([](const auto&... part) { return key_of('y', part...); }, key);
}

/// Calls `visit` with the transactions of one rank, or of all. It may erase the one that it has.
template <class Map, class Visit>
void for_each_of(Map& all, const std::string& task, std::optional<int> rank, const Visit& visit) {
  for (auto next = all.lower_bound({task, rank.value_or(0), 0}); next != all.end();) {
    const Transaction::State& state = next->second.state;
    if (state.task != task || state.rank != rank.value_or(state.rank)) return;
    visit(next++);
  }
}

}  // namespace

void Transactions::check_open(const Who& who, wire::TransactionId id) const {
  const auto entry = ledger_.transactions.find(transaction_key(who, id));
  if (entry == ledger_.transactions.end() || entry->second.phase == Phase::open) return;
  throw Error(ErrorCode::invalid, "its `stage.step` block has ended. Put inside the block.");
}

void Transactions::add(Ticket ticket, const OpenPut& put) {
  const Transaction::State name{put.who.task, put.who.rank, put.transaction};
  Transaction& transaction = ledger_.transactions.try_emplace(name.key(), name).first->second;
  transaction.session = ticket.session;
  ++transaction.puts_under_way;
  StepState* state = put.step_state();
  if (!state) return;
  if (!std::exchange(state->transactional, true)) ledger_.changes.step(*put.variable, put.step);
  const auto& added = transaction.puts[put.block] = {
      name, put.block, put.variable->id, put.step, put.step_id, put.store, put.writer, put.box};
  if (ledger_.is_persistent()) ledger_.changes.write_now(key_of('x', put.block), stored(added));
}

void Transactions::acknowledge(const OpenPut& put, std::string attrs) {
  const auto entry = ledger_.transactions.find(transaction_key(put.who, put.transaction));
  Transaction& transaction = entry->second;
  --transaction.puts_under_way;
  ++transaction.state.acknowledged;
  if (transaction.phase == Phase::open) {
    ledger_.changes.write_later(journal_key(entry->first), transaction.state);
  }
  if (!put.step_state()) forget_put(transaction, put.block);
  if (const auto found = transaction.puts.find(put.block); found != transaction.puts.end()) {
    found->second.is_stored = true;
    found->second.attrs = std::move(attrs);
    found->second.charge.set(ledger_.storage.heap_bytes,
                             tree_node_bytes<Transaction::Put> + heap_bytes(found->second.attrs));
    ledger_.changes.write_later(key_of('x', put.block), found->second);
    if (transaction.phase == Phase::aborted) resolve(entry, found->second);
  }
  conclude(entry);
}

void Transactions::withdraw(const OpenPut& put) {
  const auto entry = ledger_.transactions.find(transaction_key(put.who, put.transaction));
  --entry->second.puts_under_way;
  forget_put(entry->second, put.block);
  conclude(entry);
}

void Transactions::handle(const From<wire::EndStep>& request) {
  const auto& [ticket, who, end] = request;
  Task& task = ledger_.running_task(ticket, who);
  const Transaction::State name{who.task, who.rank, end.transaction};
  const auto entry = ledger_.transactions.try_emplace(name.key(), name).first;
  Transaction& transaction = entry->second;
  if (transaction.phase == Phase::done) return ledger_.mail.answer(ticket, wire::Done{});
  if (transaction.phase == Phase::open && end.abort) {
    transaction.ending = ticket;
    return abort(entry);
  }
  check_open(who, end.transaction);
  std::vector<Variable*> closing;
  const bool is_sound = ledger_.mail.attempt(ticket, [&, &who = who, &end = end] {
    check_step(end.step);
    if (transaction.puts_under_way > 0) {
      throw Error(ErrorCode::invalid,
                  "a put or a reservation of the step is still open, so none "
                  "of its puts is kept. Finish them inside the block.");
    }
    if (transaction.state.acknowledged < end.puts) {
      throw Error(ErrorCode::unavailable,
                  "the service had given this process up, and has dropped "
                  "the step's puts. Put the step again.");
    }
    closing = variables_to_close(task, request);
  });
  if (!is_sound) return abort(entry);
  if (!end.names) task.closed[who.rank] = end.step;
  for (Variable* variable : closing) ledger_.close_step(*variable, task, who, end.step);
  transaction.ending = ticket;
  commit(entry);
}

std::vector<Variable*> Transactions::variables_to_close(Task& task,
                                                        const From<wire::EndStep>& request) {
  const auto& [ticket, who, end] = request;
  std::vector<Variable*> variables;
  if (!end.names) {
    std::ranges::copy_if(task.roles, std::back_inserter(variables),
                         [&, &who = who](Variable* one) { return one->writers.find(who); });
    std::ranges::sort(variables, {}, &Variable::id);
    return variables;
  }
  for (const std::string& name : *end.names) {
    Variable& variable = ledger_.catalog.to_write(task, who.rank, name);
    if (variable.plan && !variable.writers.knows(who.task)) {
      throw Error(ErrorCode::workflow,
                  text("the workflow does not name task ", in_quotes(who.task), " as a writer of ",
                       in_quotes(name), ". Add it to the task's `writes`, or leave it out here."));
    }
    if (!variable.plan || variable.writers.find(who)) variables.push_back(&variable);
  }
  return variables;
}

void Transactions::commit(Entry entry) {
  Transaction& transaction = entry->second;
  for_each_of(ledger_.transactions, transaction.state.task, transaction.state.rank,
              [&](Entry other) {
                if (other->second.phase == Phase::done) erase(other);
              });
  transaction.phase = Phase::committed;
  transaction.state.committed = true;
  ledger_.changes.write_later(journal_key(entry->first), transaction.state);
  for (const auto& [block, put] : transaction.puts) {
    if (StepState* state = step_of(put).second) ++state->publishing;
  }
  committed_.push_back(entry->first);
}

void Transactions::revisit() {
  if (committed_.empty()) return;
  record(ledger_);
  std::erase_if(committed_, [&](const Transaction::Key& key) {
    const auto entry = ledger_.transactions.find(key);
    if (has_gets_under_way(entry->second)) return false;
    entry->second.phase = Phase::publishing;
    for (const auto& [block, put] : entry->second.puts) resolve(entry, put);
    conclude(entry);
    return true;
  });
}

bool Transactions::has_gets_under_way(const Transaction& transaction) const {
  return std::ranges::any_of(transaction.puts | std::views::values, [&](const auto& put) {
    const auto [variable, state] = step_of(put);
    return state && state->open_gets > state->keeps && ledger_.is_being_got(*variable, put.step);
  });
}

void Transactions::handle(const Left& notice) {
  for_each_of(ledger_.transactions, notice.who.task, notice.who.rank, [&](Entry entry) {
    const Transaction& transaction = entry->second;
    if (transaction.phase == Phase::open && transaction.session == notice.ticket.session) {
      entry->second.is_cut_short = true;
      abort(entry);
    }
  });
}

void Transactions::abort_all(const std::string& task, std::optional<int> rank) {
  for_each_of(ledger_.transactions, task, rank, [&](Entry entry) {
    if (entry->second.phase == Phase::done) return erase(entry);
    if (entry->second.phase != Phase::open) return;
    entry->second.is_cut_short = true;
    abort(entry);
  });
}

void Transactions::abort(Entry entry) {
  Transaction& transaction = entry->second;
  transaction.phase = Phase::aborted;
  // At once, so that no crash can leave it open with only some of its blocks.
  ledger_.changes.erase_now(journal_key(entry->first));
  for (const auto& [block, put] : transaction.puts) {
    if (put.is_stored) resolve(entry, put);
  }
  conclude(entry);
}

void Transactions::resolve(Entry entry, const Transaction::Put& put) {
  const auto [variable, state] = step_of(put);
  if (!state || put.box.empty()) return;
  Resolve order{{transaction_session(ledger_.mail.group.self), put.block}, put.step_id, put.writer};
  if (entry->second.state.committed) order.publish_in = variable->header(put.step, *state);
  ledger_.mail.send(put.store, std::move(order));
  resolving_[put.block] = entry;
  ++entry->second.unresolved;
}

void Transactions::handle(const Indexed& answer) {
  if (answer.ticket.session != transaction_session(ledger_.mail.group.self)) return;
  const auto resolved = resolving_.extract(answer.ticket.request);
  Transaction& transaction = resolved.mapped()->second;
  Transaction::Put& put = transaction.puts.at(resolved.key());
  put.fresh = answer.fresh;
  if (const auto [variable, state] = step_of(put); !state) {
    variable ? variable->free_stray(put.step, put.step_id)
             : ledger_.mail.to_all(FreeStep{put.step_id});
  }
  --transaction.unresolved;
  conclude(resolved.mapped());
}

void Transactions::conclude(Entry entry) {
  Transaction& transaction = entry->second;
  const bool is_published = transaction.phase == Phase::publishing;
  if (!is_published && transaction.phase != Phase::aborted) return;
  if (transaction.unresolved > 0 || transaction.puts_under_way > 0) return;
  for (const auto& [block, put] : std::exchange(transaction.puts, {})) {
    ledger_.changes.erase_later(key_of('x', block));
    const auto [variable, state] = step_of(put);
    if (!state) continue;
    if (is_published) {
      --state->publishing;
      variable->commit(put.step, put.box, put.fresh, put.attrs);
    } else {
      if (transaction.is_cut_short) variable->lose_put(put.step);
      variable->withdraw(put.step);
    }
    ledger_.stir(*variable);
  }
  if (transaction.ending) ledger_.mail.answer(*transaction.ending, wire::Done{});
  transaction.phase = Phase::done;
  if (!is_published || !ledger_.is_persistent() || !is_live(transaction.state)) erase(entry);
}

bool Transactions::is_live(const Transaction::State& state) const {
  const Task* task = ledger_.roster.find(state.task);
  return task && task->live.contains(state.rank);
}

void Transactions::forget_put(Transaction& transaction, BlockId block) {
  if (transaction.puts.erase(block) > 0) ledger_.changes.erase_later(key_of('x', block));
}

void Transactions::erase(Entry entry) {
  ledger_.changes.erase_later(journal_key(entry->first));
  ledger_.transactions.erase(entry);
}

void Transactions::recover() {
  for (auto& [key, transaction] : ledger_.transactions) {
    for (const auto& [block, put] : std::map(transaction.puts)) {
      const auto [variable, state] = step_of(put);
      if (state && transaction.state.committed) variable->add_attrs(put.step, put.box, put.attrs);
      state && !transaction.state.committed ? void(++state->open_puts)
                                            : forget_put(transaction, block);
    }
    if (transaction.state.committed) transaction.phase = Phase::done;
  }
}

void Transactions::abort_lost(bool from_backup) {
  for (auto next = ledger_.transactions.begin(); next != ledger_.transactions.end();) {
    const Entry entry = next++;
    Transaction& transaction = entry->second;
    const bool can_go_on = is_live(transaction.state) && !from_backup;
    if (can_go_on && transaction.state.id != 0) continue;
    for (auto& [block, put] : transaction.puts) put.is_stored = !from_backup;
    transaction.phase == Phase::done ? erase(entry) : abort(entry);
  }
}

std::vector<BlockId> Transactions::withheld_blocks() const {
  std::vector<BlockId> blocks;
  for (const auto& [key, transaction] : ledger_.transactions) {
    if (transaction.state.committed) continue;
    std::ranges::copy(transaction.puts | std::views::keys, std::back_inserter(blocks));
  }
  std::ranges::sort(blocks);
  return blocks;
}

std::pair<Variable*, StepState*> Transactions::step_of(const Transaction::Put& put) const {
  Variable* variable = ledger_.catalog.find(put.variable);
  return {variable, variable ? variable->find(put.step, put.step_id) : nullptr};
}

}  // namespace hetstage::server
