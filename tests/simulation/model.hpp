#pragma once

// What every program must see, and which errors it may get. It knows the scenario and the programs'
// calls, and nothing of the servers. Where calls overlap in time, it allows either order.

#include "writes.hpp"

namespace hetstage::simulation {

/// Throws Violation unless the service has kept all its promises.
void check(const Scenario& scenario, const History& history, Counts& counts);

/// What the checks go by.
struct Evidence {
  const Scenario& scenario;
  const History& history;
  const Writes writes{scenario, history};

  const Task& task_of(const Record& record) const { return scenario.tasks[record.actor.task]; }
  /// Whether what this call's task is given may never change afterwards.
  bool is_protected(const Record& record) const {
    return !task_of(record).outside && !task_of(record).reader.latest;
  }
  /// Whether its task looks into a workflow from outside, and so has no claim to any step.
  bool is_onlooker(const Record& record) const {
    return task_of(record).outside && scenario.has_workflow;
  }
  [[noreturn]] void blame(const Record& record, const std::string& fault) const;
};

/// Gets and `info` give the contents and attrs of all acknowledged puts.
void check_contents(const Evidence& evidence);
/// `steps` gives each rank each step that it is due, once and in order; `latest` gives the newest.
void check_offers(const Evidence& evidence);
/// Each call that has failed had a reason to.
void check_failures(const Evidence& evidence);

}  // namespace hetstage::simulation
