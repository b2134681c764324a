#include "writes.hpp"

namespace hetstage::simulation {
namespace {

bool may_have_worked(const Record& record) { return !record.failure || record.resent; }

template <class Condition>
bool is_covered(const std::vector<Write>& writes, const Box& box, const Condition& counts) {
  bool all = true;
  for_each_position(box, [&](std::int64_t row, std::int64_t column) {
    all = all && std::ranges::any_of(writes, [&](const Write& write) {
            return counts(write) && write.has(row, column);
          });
  });
  return all && std::ranges::any_of(writes, counts);
}

/// What must be covered for a step to be complete. One with no shape needs only some block.
Box extent_of(const Variable& variable) {
  return Box::whole(variable.gives_shape ? variable.shape : Dims{0, 0});
}

}  // namespace

Writes::Writes(const Scenario& scenario, const History& history)
    : scenario_(scenario), history_(history), steps_(scenario.variables.size()) {
  for (auto& steps : steps_) steps.resize(scenario.steps);
  for (const Record& record : history.records) {
    const auto& [task, rank, iteration, attempt] = record.actor;
    last_attempts_[{task, iteration}] = attempt;
    if (const Put* put = record.as<Put>()) add(record, *put);
  }
  // One that was to be restarted has lost as much, even if another's failure has prevented that.
  for (const Record& record : history.records) {
    const Exit* exit = record.as<Exit>();
    const Task& task = scenario.tasks[record.actor.task];
    if (exit && exit->failed && (task.restarts > record.actor.attempt || task.may_fail))
      restarted_.insert(record.actor.task);
  }
  for (auto& steps : steps_) {
    for (auto& writes : steps) bind(writes);
  }
}

void Writes::add(const Record& record, const Put& put) {
  const bool recomputes = scenario_.tasks[record.actor.task].recomputes;
  Write write{record, put, recomputes ? record.actor.attempt : 0};
  const Record* last = put.in_transaction ? record.end_step : &record;
  const bool is_taken_back =
      put.way == Put::Way::abandoned || !last || (put.in_transaction && last->as<EndStep>()->abort);
  if (!is_taken_back && may_have_worked(record) && may_have_worked(*last)) {
    write.shown = last->begin;
    if (record.succeeded() && last->succeeded()) write.acknowledged = last->end;
  }
  steps_[put.variable][put.step].push_back(write);
}

void Writes::bind(std::vector<Write>& writes) const {
  for (Write& write : writes) {
    const Actor& actor = write.record.actor;
    const auto repeats = [&](const Write& other) {
      return other.put.serial == write.put.serial && other.record.actor.attempt > actor.attempt;
    };
    const bool has_failed = history_.failed_tasks.contains(actor.task);
    const bool is_last = actor.attempt == last_attempts_.at({actor.task, actor.iteration});
    // A task that reads resumes where its input does, and rightly relies on its earlier puts.
    const bool stands = has_failed ? is_last && !has_restarted(actor.task)
                                   : is_last || std::ranges::none_of(writes, repeats);
    // Of a task that the run goes on without, only the complete steps are sure to stay.
    const Variable& variable = scenario_.variables[write.put.variable];
    const auto is_of_same_job = [&](const Write& other) {
      const Actor& theirs = other.record.actor;
      return other.acknowledged != never && !other.put.in_transaction &&
             theirs.task == actor.task && theirs.attempt == actor.attempt;
    };
    const bool is_kept = !history_.tolerated_tasks.contains(actor.task) ||
                         (variable.gives_shape && variable.writers.size() == 1 &&
                          is_covered(writes, extent_of(variable), is_of_same_job));
    // Its discarded blocks take with them what they hide of other tasks' blocks.
    const bool may_be_hidden = std::ranges::any_of(writes, [&](const Write& other) {
      const int task = other.record.actor.task;
      return task != actor.task && history_.tolerated_tasks.contains(task) &&
             other.put.box.intersects(write.put.box);
    });
    write.binds = write.acknowledged != never && stands && is_kept && !may_be_hidden;
  }
}

bool Writes::may_cover(int variable, Step step, const Box& box, Tick tick) const {
  return is_covered(of(variable, step), box,
                    [&](const Write& write) { return write.shown < tick; });
}

bool Writes::must_cover(int variable, Step step, const Box& box, Tick tick) const {
  return !may_have_lost_blocks(variable) &&
         is_covered(of(variable, step), box,
                    [&](const Write& write) { return write.binds_by(tick); });
}

bool Writes::may_be_whole(int variable, Step step, Tick tick) const {
  return may_cover(variable, step, extent_of(scenario_.variables[variable]), tick);
}

bool Writes::must_be_whole(int variable, Step step, Tick tick) const {
  const Variable& known = scenario_.variables[variable];
  return (known.gives_shape || !has_failed_writer(variable)) &&
         must_cover(variable, step, extent_of(known), tick);
}

bool Writes::may_be_closed(int variable, Step step, Tick tick) const {
  std::set<std::pair<int, int>> closers;
  for (const Record& record : history_.records) {
    if (record.begin > tick) break;
    const Task& task = scenario_.tasks[record.actor.task];
    const auto* put = record.as<Put>();
    const auto* end = record.as<EndStep>();
    const auto* exit = record.as<Exit>();
    const bool is_over = step < scenario_.first_step(task, record.actor.iteration + 1);
    if ((put && put->variable == variable && put->step > step) ||
        (end && end->step >= step + end->abort) || (record.as<Finish>() && is_over) ||
        (exit && !exit->failed && is_over)) {
      closers.emplace(record.actor.task, record.actor.rank);
    }
  }
  return std::ranges::all_of(scenario_.variables[variable].writers, [&](int task) {
    for (int rank = 0; rank < scenario_.tasks[task].plan.ranks; ++rank) {
      if (scenario_.is_writer(scenario_.tasks[task], rank, variable) &&
          !closers.contains({task, rank}))
        return history_.failed_tasks.contains(task) ||
               (history_.tolerated_tasks.contains(task) &&
                scenario_.variables[variable].writers.size() > 1);
    }
    return true;
  });
}

bool Writes::replaces(const Write& later, const Write& earlier) const {
  if (later.put.content == earlier.put.content) return false;
  const Actor &one = later.record.actor, &other = earlier.record.actor;
  if (one.task == other.task && one.rank == other.rank)
    return later.put.serial > earlier.put.serial;
  // A repeat may do nothing, and so the order is that of the first try.
  const auto& all = of(later.put.variable, later.put.step);
  const auto first =
      std::ranges::find(all, later.put.serial, [](auto& write) { return write.put.serial; });
  return earlier.acknowledged < first->record.begin;
}

bool Writes::has_failed_writer(int variable) const {
  return std::ranges::any_of(scenario_.variables[variable].writers,
                             [&](int task) { return history_.failed_tasks.contains(task); });
}

bool Writes::has_restarted_writer(int variable) const {
  return std::ranges::any_of(scenario_.variables[variable].writers,
                             [&](int task) { return has_restarted(task); });
}

int Writes::transactional_writers(int variable) const {
  return std::ranges::count_if(scenario_.variables[variable].writers,
                               [&](int task) { return scenario_.tasks[task].transactional; });
}

bool Writes::may_have_lost_blocks(int variable) const {
  return has_failed_writer(variable) && has_restarted_writer(variable);
}

}  // namespace hetstage::simulation
