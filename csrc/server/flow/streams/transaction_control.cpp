#include "server/flow/streams/transaction_control.hpp"

#include "server/core/heap_bytes.hpp"
#include "server/flow/flow_journal.hpp"

namespace hetstage::server {
namespace {

using Phase = Transaction::Phase;

Transaction::Key transaction_key(const ClientId& client, wire::TransactionId id) {
  return {client.task, client.rank, id};
}

/// It sorts after the keys of puts, which are therefore erased first.
std::string journal_key(const Transaction::Key& key) {
  return std::apply([](const auto&... part) { return key_of('y', part...); }, key);
}

/// Enters a published put in its step's table, unless the index can list it.
void add_to_table(Variable& variable, StepState& state, const Transaction::Put& put) {
  if (!put.local && !put.box.empty()) return;
  variable.table_of(state).add({put.variable, put.step, put.step_id, put.block, put.writer,
                                put.of.rank, put.store, put.box, put.of.id, put.pid, put.local});
}

/// Visits the transactions of one rank, or of all. `visit` may erase the current one.
template <class Map, class Visit>
void for_each_of(Map& all, const std::string& task, std::optional<int> rank, const Visit& visit) {
  for (auto next = all.lower_bound({task, rank.value_or(0), 0}); next != all.end();) {
    const Transaction::State& state = next->second.state;
    if (state.task != task || state.rank != rank.value_or(state.rank)) return;
    visit(next++);
  }
}

}  // namespace

void TransactionControl::check_open(const ClientId& client, wire::TransactionId id) const {
  const auto entry = flow_.transactions.find(transaction_key(client, id));
  if (entry == flow_.transactions.end() || entry->second.phase == Phase::open) return;
  throw Error(ErrorCode::invalid, "its `stage.step` block has ended. Put inside the block.");
}

void TransactionControl::add(RequestKey key, const OpenPut& put,
                             const std::optional<wire::LocalBlocks>& local) {
  const Transaction::State name{put.client.task, put.client.rank, put.transaction};
  Transaction& transaction = flow_.transactions.try_emplace(name.key(), name).first->second;
  transaction.session = key.session;
  ++transaction.puts_under_way;
  StepState* state = put.step_state();
  if (!state) return;
  if (!std::exchange(state->transactional, true)) flow_.changes.step(*put.variable, put.step);
  auto& added = transaction.puts[put.block] = {name,        put.block, put.variable->id, put.step,
                                               put.step_id, put.store, put.writer,       put.box};
  added.pid = put.client.pid;
  added.local = local;
  if (flow_.is_persistent()) flow_.changes.write_now(key_of('x', put.block), stored(added));
}

void TransactionControl::acknowledge(const OpenPut& put, std::string attrs) {
  const auto entry = flow_.transactions.find(transaction_key(put.client, put.transaction));
  Transaction& transaction = entry->second;
  --transaction.puts_under_way;
  ++transaction.state.acknowledged;
  if (transaction.phase == Phase::open) {
    flow_.changes.write_later(journal_key(entry->first), transaction.state);
  }
  if (!put.step_state()) forget_put(transaction, put.block);
  if (const auto found = transaction.puts.find(put.block); found != transaction.puts.end()) {
    found->second.is_stored = true;
    found->second.attrs = std::move(attrs);
    const auto& local = found->second.local;
    found->second.charge.set(flow_.storage.heap_bytes,
                             tree_node_bytes<Transaction::Put> + heap_bytes(found->second.attrs) +
                                 (local ? heap_bytes(local->directory) : 0));
    flow_.changes.write_later(key_of('x', put.block), found->second);
    if (transaction.phase == Phase::aborted) resolve(entry, found->second);
  }
  conclude(entry);
}

void TransactionControl::withdraw(const OpenPut& put) {
  const auto entry = flow_.transactions.find(transaction_key(put.client, put.transaction));
  --entry->second.puts_under_way;
  forget_put(entry->second, put.block);
  conclude(entry);
}

void TransactionControl::handle(const From<wire::EndStep>& request) {
  const auto& [key, client, end] = request;
  Task& task = flow_.running_task(key, client);
  const Transaction::State name{client.task, client.rank, end.transaction};
  const auto entry = flow_.transactions.try_emplace(name.key(), name).first;
  Transaction& transaction = entry->second;
  if (transaction.phase == Phase::done) return flow_.mail.answer(key, wire::Done{});
  if (transaction.phase == Phase::open && end.abort) {
    transaction.ending = key;
    return abort(entry);
  }
  check_open(client, end.transaction);
  std::vector<Variable*> closing;
  const bool is_sound = flow_.mail.attempt(key, [&, &client = client, &end = end] {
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
  if (!end.names) task.closed[client.rank] = end.step;
  for (Variable* variable : closing) flow_.close_step(*variable, task, client, end.step);
  transaction.ending = key;
  commit(entry);
}

std::vector<Variable*> TransactionControl::variables_to_close(Task& task,
                                                              const From<wire::EndStep>& request) {
  const auto& [key, client, end] = request;
  std::vector<Variable*> variables;
  if (!end.names) {
    std::ranges::copy_if(
        task.roles, std::back_inserter(variables),
        [&, &client = client](Variable* one) { return one->writers.find(client); });
    std::ranges::sort(variables, {}, &Variable::id);
    return variables;
  }
  for (const std::string& name : *end.names) {
    Variable& variable = flow_.catalog.to_write(task, client.rank, name);
    if (variable.plan && !variable.writers.knows(client.task)) {
      throw Error(
          ErrorCode::workflow,
          text("the workflow does not name task ", in_quotes(client.task), " as a writer of ",
               in_quotes(name), ". Add it to the task's `writes`, or leave it out here."));
    }
    if (!variable.plan || variable.writers.find(client)) variables.push_back(&variable);
  }
  return variables;
}

void TransactionControl::commit(Entry entry) {
  Transaction& transaction = entry->second;
  for_each_of(flow_.transactions, transaction.state.task, transaction.state.rank, [&](Entry other) {
    if (other->second.phase == Phase::done) erase(other);
  });
  transaction.phase = Phase::committed;
  transaction.state.committed = true;
  flow_.changes.write_later(journal_key(entry->first), transaction.state);
  for (const auto& [block, put] : transaction.puts) {
    if (StepState* state = step_of(put).second) ++state->publishing;
  }
  committed_.push_back(entry->first);
}

void TransactionControl::publish_committed() {
  if (committed_.empty()) return;
  write_journal(flow_);
  std::erase_if(committed_, [&](const Transaction::Key& key) {
    const auto entry = flow_.transactions.find(key);
    if (has_gets_under_way(entry->second)) return false;
    entry->second.phase = Phase::publishing;
    for (const auto& [block, put] : entry->second.puts) resolve(entry, put);
    conclude(entry);
    return true;
  });
}

bool TransactionControl::has_gets_under_way(const Transaction& transaction) const {
  return std::ranges::any_of(transaction.puts | std::views::values, [&](const auto& put) {
    const auto [variable, state] = step_of(put);
    return state && state->open_gets > state->client_pins &&
           flow_.is_being_got(*variable, put.step);
  });
}

void TransactionControl::handle(const ClientLeft& notice) {
  for_each_of(flow_.transactions, notice.client.task, notice.client.rank, [&](Entry entry) {
    const Transaction& transaction = entry->second;
    if (transaction.phase == Phase::open && transaction.session == notice.key.session) {
      entry->second.is_cut_short = true;
      abort(entry);
    }
  });
}

void TransactionControl::abort_all(const std::string& task, std::optional<int> rank) {
  for_each_of(flow_.transactions, task, rank, [&](Entry entry) {
    if (entry->second.phase == Phase::done) return erase(entry);
    if (entry->second.phase != Phase::open) return;
    entry->second.is_cut_short = true;
    abort(entry);
  });
}

void TransactionControl::abort(Entry entry) {
  Transaction& transaction = entry->second;
  transaction.phase = Phase::aborted;
  // At once, so that no crash can leave it open with only some of its blocks.
  flow_.changes.erase_now(journal_key(entry->first));
  for (const auto& [block, put] : transaction.puts) {
    if (put.is_stored) resolve(entry, put);
  }
  conclude(entry);
}

void TransactionControl::resolve(Entry entry, const Transaction::Put& put) {
  const auto [variable, state] = step_of(put);
  if (!state || put.box.empty()) return;
  ResolveWithheld message{
      {transaction_session(flow_.mail.group.self), put.block}, put.step_id, put.writer};
  message.rank = put.of.rank;
  if (entry->second.state.committed) message.publish_in = variable->header(put.step, *state);
  flow_.mail.send(put.store, std::move(message));
  resolving_[put.block] = entry;
  ++entry->second.unresolved;
}

void TransactionControl::handle(const PutIndexed& answer) {
  if (answer.key.session != transaction_session(flow_.mail.group.self)) return;
  const auto resolved = resolving_.extract(answer.key.request);
  Transaction& transaction = resolved.mapped()->second;
  Transaction::Put& put = transaction.puts.at(resolved.key());
  put.new_elements = answer.new_elements;
  if (const auto [variable, state] = step_of(put); !state) {
    variable ? variable->free_stray(put.step, put.step_id)
             : flow_.mail.to_all(FreeStep{put.step_id});
  }
  --transaction.unresolved;
  conclude(resolved.mapped());
}

void TransactionControl::conclude(Entry entry) {
  Transaction& transaction = entry->second;
  const bool is_published = transaction.phase == Phase::publishing;
  if (!is_published && transaction.phase != Phase::aborted) return;
  if (transaction.unresolved > 0 || transaction.puts_under_way > 0) return;
  for (const auto& [block, put] : std::exchange(transaction.puts, {})) {
    flow_.changes.erase_later(key_of('x', block));
    const auto [variable, state] = step_of(put);
    if (!state) continue;
    if (is_published) {
      --state->publishing;
      add_to_table(*variable, *state, put);
      variable->commit(put.step, put.box, put.new_elements, put.attrs);
    } else {
      if (transaction.is_cut_short) variable->lose_put(put.step);
      variable->withdraw(put.step);
    }
    flow_.note_put_progress(*variable);
  }
  if (transaction.ending) flow_.mail.answer(*transaction.ending, wire::Done{});
  transaction.phase = Phase::done;
  if (!is_published || !flow_.is_persistent() || !is_live(transaction.state)) erase(entry);
}

bool TransactionControl::is_live(const Transaction::State& state) const {
  const Task* task = flow_.task_table.find(state.task);
  return task && task->live.contains(state.rank);
}

void TransactionControl::forget_put(Transaction& transaction, BlockId block) {
  if (transaction.puts.erase(block) > 0) flow_.changes.erase_later(key_of('x', block));
}

void TransactionControl::erase(Entry entry) {
  flow_.changes.erase_later(journal_key(entry->first));
  flow_.transactions.erase(entry);
}

void TransactionControl::recover() {
  for (auto& [key, transaction] : flow_.transactions) {
    for (const auto& [block, put] : std::map(transaction.puts)) {
      const auto [variable, state] = step_of(put);
      if (state && put.local) state->table->reserve(put.box);
      if (state && transaction.state.committed) {
        add_to_table(*variable, *state, put);
        variable->add_attrs(put.step, put.box, put.attrs);
      }
      state && !transaction.state.committed ? void(++state->open_puts)
                                            : forget_put(transaction, block);
    }
    if (transaction.state.committed) transaction.phase = Phase::done;
  }
}

void TransactionControl::abort_lost(bool from_backup) {
  for (auto next = flow_.transactions.begin(); next != flow_.transactions.end();) {
    const Entry entry = next++;
    Transaction& transaction = entry->second;
    const bool can_go_on = is_live(transaction.state) && !from_backup;
    if (can_go_on && transaction.state.id != 0) continue;
    for (auto& [block, put] : transaction.puts) put.is_stored = !from_backup;
    transaction.phase == Phase::done ? erase(entry) : abort(entry);
  }
}

std::vector<BlockId> TransactionControl::withheld_blocks() const {
  std::vector<BlockId> blocks;
  for (const auto& [key, transaction] : flow_.transactions) {
    if (transaction.state.committed) continue;
    std::ranges::copy(transaction.puts | std::views::keys, std::back_inserter(blocks));
  }
  std::ranges::sort(blocks);
  return blocks;
}

std::pair<Variable*, StepState*> TransactionControl::step_of(const Transaction::Put& put) const {
  Variable* variable = flow_.catalog.find(put.variable);
  return {variable, variable ? variable->find(put.step, put.step_id) : nullptr};
}

}  // namespace hetstage::server
