#include "server/flow/flow_recovery.hpp"

#include <iostream>

#include "server/flow/flow_journal.hpp"

namespace hetstage::server {

std::vector<StepId> step_ids(const FlowState& flow) {
  std::vector<StepId> ids;
  for (const Variable& variable : flow.variables()) {
    for (const auto& [step, state] : variable.steps) ids.push_back(state.id);
    std::ranges::copy(variable.released.ids(), std::back_inserter(ids));
  }
  std::ranges::sort(ids);
  return ids;
}

void FlowRecovery::begin() {
  load_journal(flow_);
  transactions_.recover();
  const RecoverBlocks call{step_ids(flow_), transactions_.withheld_blocks()};
  if (std::ranges::adjacent_find(call.steps) != call.steps.end()) throw_inconsistent();
  if (!call.steps.empty()) puts_.skip_to(call.steps.back());
  if (!call.withheld.empty()) puts_.skip_to(call.withheld.back());
  for (const NodeId node : flow_.mail.group.stores) flow_.mail.send(node, call);
  stores_left_ = flow_.mail.group.stores.size();
}

void FlowRecovery::handle(BlocksRecovered& report) {
  puts_.skip_to(report.last_block);
  for (BlockTotals& totals : report.totals_by_step) totals_[totals.step_id].add(std::move(totals));
  if (--stores_left_ == 0) conclude();
}

void FlowRecovery::conclude() {
  for (Variable& variable : flow_.variables()) {
    for (auto next = variable.steps.begin(); next != variable.steps.end();) {
      const Step step = next->first;
      const StepState& state = next++->second;
      BlockTotals& found = totals_[state.id];
      found.expect(state.type, state.shape, state.reach.size());
      if (found.damage.empty() && variable.recount(step, found)) continue;
      const auto loss = text("step ", step, " of ", in_quotes(variable.name), " is damaged: ",
                             found.damage.empty() ? "some of its blocks are gone" : found.damage);
      if (!config_.salvage) throw Error(ErrorCode::unavailable, loss + ". " + salvage_remedy);
      std::cerr << loss << ". It is left out.\n";
      variable.steps.at(step).admitted = true;
      variable.erase(step);
    }
    for (auto& [step, state] : variable.steps) {
      if (!state.was_pinned || !config_.restore_folder.empty()) continue;
      ++state.open_gets;
      pinned_.emplace_back(variable.id, step, state.id);
    }
    variable.complete_closed_steps();
    variable.free_unneeded(0, after_all_steps);
  }
  totals_ = {};
  flow_.changes.steps.clear();  // The next recovery would recount the same.
  transactions_.abort_lost(!config_.restore_folder.empty());
  for (const auto& [name, task] : flow_.task_table.tasks()) {
    if (task.state.outside) tasks_.expected.insert(name);
  }
  if (!config_.restore_folder.empty()) return tasks_.give_up_absent({});
  for (const auto& [name, run] : flow_.catalog.runs) {
    if (!run.suspended()) flow_.mail.to_all(TraceRun{name, run.state.trace, run.state.epoch});
  }
  seconds_left_ = config_.rejoin_seconds;
  if (!tasks_.expected.empty() || !pinned_.empty()) flow_.mail.post(SetAlarm{});
}

void FlowRecovery::handle(const Alarm& alarm) {
  if (alarm.variable != 0) return;
  if (--seconds_left_ > 0) return flow_.mail.post(SetAlarm{});
  for (const auto& [id, step, step_id] : std::exchange(pinned_, {})) {
    if (Variable* variable = flow_.catalog.find(id)) variable->unpin(step, step_id);
  }
  tasks_.give_up_absent("did not come back after the service's restart");
}

}  // namespace hetstage::server
