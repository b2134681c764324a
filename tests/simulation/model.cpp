#include "model.hpp"

#include "printing.hpp"

namespace hetstage::simulation {
namespace {

/// With no workflow, nothing says that no writer is to come.
bool awaits_first_writer(const Evidence& evidence) {
  std::set<int> put;
  for (const Record& record : evidence.history.records) {
    if (record.as<Put>() && record.succeeded()) put.insert(record.as<Put>()->variable);
  }
  return !evidence.scenario.has_workflow && put.size() < evidence.scenario.variables.size();
}

void check_no_hang(const Evidence& evidence) {
  if (!evidence.history.hangs || awaits_first_writer(evidence)) return;
  // Where memory is short, the launcher may end the run with the proof of a deadlock.
  const Service& service = evidence.scenario.service;
  if (service.is_tight && !service.spills && !evidence.history.status.deadlock.empty()) return;
  std::string waits;
  for (const auto& wait : evidence.history.status.waits)
    waits += text("; ", wait.task, '/', wait.rank, ' ', wait.text);
  throw Violation("the workflow hangs" + waits);
}

void check_steps_freed(const Evidence& evidence) {
  if (!evidence.history.failed_tasks.empty() || evidence.history.hangs) return;
  for (const Variable& variable : evidence.scenario.variables) {
    if (variable.plan.keep_all || variable.plan.readers.empty()) continue;
    // With `keep: N`, steps with holes stay too if they are among the last.
    const int index = &variable - evidence.scenario.variables.data();
    std::int64_t whole = 0;
    for (Step step = 0; step < evidence.scenario.steps; ++step)
      whole += evidence.writes.must_be_whole(index, step);
    const auto kept = variable.plan.keep_last;
    for (const auto& status : evidence.history.status.variables) {
      if (status.name != variable.plan.name) continue;
      if (status.steps_held > (kept > 0 ? kept + evidence.scenario.steps - whole : 0))
        throw Violation(text("steps of '", status.name, "' are held after all have ended"));
      if (status.steps_held < std::min(kept, whole))
        throw Violation(text("the last steps of '", status.name, "' are not kept"));
    }
  }
}

void count_calls(const History& history, Counts& counts) {
  static const std::map<ErrorCode, const char*> failures{{ErrorCode::timeout, "timeouts"},
                                                         {ErrorCode::missing, "holes and gaps"},
                                                         {ErrorCode::peer_failed, "failed peers"},
                                                         {ErrorCode::full, "full memories"},
                                                         {ErrorCode::workflow, "refused puts"}};
  bool is_clean = history.failed_tasks.empty();
  for (const Record& record : history.records) {
    if (record.failure) ++counts[failures.at(record.failure->code)];
    if (record.resent) ++counts["resent calls"];
    if (record.offered) ++counts["offers"];
    if (!record.values.empty()) ++counts["gets"];
    if (record.as<EndStep>()) ++counts["transactions"];
  }
  counts["runs that end well"] += is_clean;
}

}  // namespace

void Evidence::blame(const Record& record, const std::string& fault) const {
  throw Violation(text(fault, "\n    at ", record.begin_time, ", ", show(scenario, record)));
}

void check(const Scenario& scenario, const History& history, Counts& counts) {
  const Evidence evidence{scenario, history};
  check_no_hang(evidence);
  check_failures(evidence);
  check_contents(evidence);
  check_offers(evidence);
  check_steps_freed(evidence);
  count_calls(history, counts);
}

}  // namespace hetstage::simulation
