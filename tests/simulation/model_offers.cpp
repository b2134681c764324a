#include "model.hpp"

namespace hetstage::simulation {
namespace {

/// Follows one task's `steps` and `latest`, or one stream of its `arrivals`, through its jobs.
class OffersCheck {
 public:
  OffersCheck(const Evidence& evidence, int index, std::vector<int> reads)
      : evidence_(evidence),
        scenario_(evidence.scenario),
        writes_(evidence.writes),
        index_(index),
        task_(scenario_.tasks[index]),
        reads_(std::move(reads)),
        is_onlooker_(task_.outside && scenario_.has_workflow) {
    for (const int rank : task_.reader.ranks) ranks_[rank];
  }

  void run() {
    for (const Record& record : evidence_.history.records) {
      if (record.actor.task != index_ || !task_.is_reader(record.actor.rank)) continue;
      if (record.actor.iteration != job_.iteration || record.actor.attempt != job_.attempt)
        begin_job(record.actor);
      Rank& rank = ranks_.at(record.actor.rank);
      const auto* next = record.as<Next>();
      if (next && next->variable.value_or(reads_.front()) == reads_.front())
        follow(rank, record, *next);
      if (record.as<Latest>() && record.succeeded()) check_latest(rank, record);
      if (const auto* exit = record.as<Exit>(); exit && !exit->failed && is_last_iteration())
        rank.may_have_passed = max_extent;
    }
    check_ranks_agree();
    check_missed_count();
  }

  /// The steps that any of its ranks has been offered.
  std::set<Step> offered() const {
    std::set<Step> steps;
    for (const auto& [number, rank] : ranks_)
      steps.insert(rank.offered.begin(), rank.offered.end());
    return steps;
  }
  bool has_read_to_the_end() const {
    return !evidence_.history.hangs && !evidence_.history.failed_tasks.contains(index_) &&
           !evidence_.history.tolerated_tasks.contains(index_) && task_.quits_at == max_extent;
  }
  bool is_due(Step step, Tick tick = never) const {
    return step % task_.reader.every == 0 &&
           all_reads([&](int variable) { return writes_.must_be_whole(variable, step, tick); });
  }

 private:
  struct Rank {
    Step has_passed = -1;       ///< The service knows that it has moved on from this step.
    Step may_have_passed = -1;  ///< It may know so.
    int holes = 0;              ///< That it has been told of since its last offer.
    int earlier_holes = 0;      ///< That it has been told of in earlier jobs.
    int all_holes = 0;
    Tick last_hole = never;
    std::vector<Step> offered;
  };

  /// After a failure, all go back to the first step that some rank had not moved on from.
  void begin_job(const Actor& job) {
    job_ = job;
    Step has_passed = max_extent, may_have_passed = max_extent;
    for (const auto& [number, rank] : ranks_) {
      has_passed = std::min(has_passed, rank.has_passed);
      may_have_passed = std::min(may_have_passed, rank.may_have_passed);
    }
    for (auto& [number, rank] : ranks_) {
      if (job.attempt > 0)
        std::tie(rank.has_passed, rank.may_have_passed) = std::pair(has_passed, may_have_passed);
      rank.holes = 0;
      rank.earlier_holes = rank.all_holes;
    }
  }

  void follow(Rank& rank, const Record& record, const Next& next) {
    rank.may_have_passed = std::max(rank.may_have_passed, next.after);
    if (record.end == never) return;
    rank.has_passed = std::max(rank.has_passed, next.after);
    rank.holes += record.failed_with(ErrorCode::missing);
    rank.all_holes += record.failed_with(ErrorCode::missing);
    if (record.failed_with(ErrorCode::missing)) rank.last_hole = record.end;
    if (record.failure) return;
    if (record.offered) {
      if (*record.offered <= rank.has_passed) evidence_.blame(record, "a step is offered again");
      check_complete(record, *record.offered);
      rank.offered.push_back(*record.offered);
    } else {
      check_end(rank, record);
    }
    const Step end = record.offered.value_or(scenario_.first_step(task_, job_.iteration + 1));
    check_passed_over(rank, record, end);
    rank.holes = 0;
  }

  void check_complete(const Record& record, Step step) const {
    if (step >= scenario_.steps || step % task_.reader.every != 0)
      evidence_.blame(record, "a step is offered that the task does not read");
    for (const int variable : reads_) {
      if (!writes_.may_be_whole(variable, step, record.end))
        evidence_.blame(record, "a step is offered before it is covered");
      const Variable& known = scenario_.variables[variable];
      const bool must_be_closed =
          writes_.transactional_writers(variable) == std::ssize(known.writers);
      if (must_be_closed && !writes_.may_be_closed(variable, step, record.end))
        evidence_.blame(record, "a step is offered before its writers have closed it");
    }
  }

  /// Looks at the steps between the rank's last and `end`.
  void check_passed_over(const Rank& rank, const Record& record, Step end) const {
    int sure_holes = 0, possible_holes = 0;
    for (Step step = rank.has_passed + 1; step < end; ++step) {
      for (const int variable : reads_) possible_holes += may_have_hole(variable, step);
      if (is_onlooker_ || task_.is_selective() || step <= rank.may_have_passed) continue;
      // A restarted writer may fill a hole after the reader has been told of it.
      if (is_due(step, rank.holes > 0 ? rank.last_hole : never))
        evidence_.blame(record, text("a step is skipped in silence: ", step));
      sure_holes += is_due(step) || must_tell_of_hole(step);
    }
    if (rank.holes + rank.earlier_holes < sure_holes)
      evidence_.blame(record, "a step with a hole is passed in silence");
    if (rank.holes > possible_holes * (record.resent || evidence_.history.has_crashed ? 4 : 1))
      evidence_.blame(record, "`steps` has told of more holes than there are");
  }

  bool may_have_hole(int variable, Step step) const {
    // What a failed job has begun and the next has not put counts as one too.
    const auto is_begun = [&](const Write& write) {
      return write.shown != never || writes_.has_restarted(write.record.actor.task);
    };
    return step % task_.reader.every == 0 && !writes_.must_be_whole(variable, step) &&
           std::ranges::any_of(writes_.of(variable, step), is_begun);
  }

  /// Whether all its names have the step, and one with a hole.
  bool must_tell_of_hole(Step step) const {
    const auto has_blocks = [&](int variable) {
      const auto has_elements = [](const Write& write) {
        return write.binds && !write.put.box.empty();
      };
      return !writes_.has_failed_writer(variable) &&
             std::ranges::any_of(writes_.of(variable, step), has_elements);
    };
    return !task_.outside && step % task_.reader.every == 0 && all_reads(has_blocks) &&
           !all_reads([&](int variable) { return writes_.may_be_whole(variable, step); });
  }

  void check_end(const Rank& rank, const Record& record) const {
    if (is_onlooker_ || reads_.size() > 1) return;
    const int variable = reads_.front();
    const auto& writers = scenario_.variables[variable].writers;
    const auto has_failed_at_work = [&](int writer) {
      const Task& task = scenario_.tasks[writer];
      return evidence_.history.failed_tasks.contains(writer) && !task.finishes && !task.outside &&
             std::ssize(scenario_.variables[variable].plan.writers) == 1 &&
             std::ssize(scenario_.variables[variable].plan.writers[0].ranks) == task.plan.ranks;
    };
    if (task_.iterations == 1 && std::ranges::any_of(writers, has_failed_at_work))
      evidence_.blame(record, "`steps` ends well although its writer has failed");
    if (!task_.reader.latest && !task_.reader.drop) return;
    for (Step step = rank.may_have_passed + 1;
         step < scenario_.first_step(task_, job_.iteration + 1); ++step) {
      if (is_due(step)) evidence_.blame(record, text("the newest step is never offered: ", step));
    }
  }

  void check_latest(Rank& rank, const Record& record) const {
    if (record.offered) check_complete(record, *record.offered);
    const int variable = reads_.front();
    if (is_onlooker_ || reads_.size() > 1 || writes_.transactional_writers(variable) > 0 ||
        !scenario_.variables[variable].gives_shape) {
      return;
    }
    for (Step step = record.offered.value_or(-1) + 1; step < scenario_.steps; ++step) {
      // Of two puts that overlap, the one that is still open may be what completes the step.
      const auto is_open = [&](const Write& write) {
        return write.record.begin < record.end && write.record.end > record.begin;
      };
      if (is_due(step, record.begin) && job_.attempt == 0 &&
          std::ranges::none_of(writes_.of(variable, step), is_open))
        evidence_.blame(record, text("`latest` misses a newer step: ", step));
    }
    if (record.offered) rank.offered.push_back(*record.offered);
  }

  /// The ranks of a task may work together on each step, also if it skips some.
  void check_ranks_agree() const {
    if (task_.outside || task_.reading != Task::Reading::steps || !has_read_to_the_end() ||
        writes_.has_restarted(index_))
      return;
    for (const auto& [number, rank] : ranks_) {
      if (rank.offered != ranks_.begin()->second.offered)
        throw Violation(text("the ranks of a task are offered different steps: ", task_.name()));
    }
  }

  /// A task that has had every step is said to have missed none, and one that has not is told so.
  void check_missed_count() const {
    if (task_.outside || task_.reading != Task::Reading::steps || !task_.reader.share.empty() ||
        !evidence_.history.failed_tasks.empty() || evidence_.history.hangs ||
        writes_.has_restarted(index_) || evidence_.history.has_crashed) {
      return;
    }
    const std::set<Step> given = offered();
    for (const int variable : reads_) {
      std::int64_t least = 0, most = 0;
      for (Step step = 0; step < scenario_.steps; step += task_.reader.every) {
        if (given.contains(step)) continue;
        least += has_read_to_the_end() && writes_.must_be_whole(variable, step);
        most += !writes_.of(variable, step).empty();
      }
      const auto count = missed_count(scenario_.variables[variable].plan.name);
      if (count < least || count > most) {
        throw Violation(text("the count of missed steps is wrong: ", task_.name(), " has ", count,
                             " of '", scenario_.variables[variable].plan.name, "', and not ", least,
                             " to ", most));
      }
    }
  }

  std::int64_t missed_count(const std::string& name) const {
    std::int64_t count = 0;
    for (const auto& variable : evidence_.history.status.variables) {
      for (const auto& reader : variable.readers) {
        if (variable.name != name || reader.task != task_.name()) continue;
        count += std::apply([](auto... part) { return (part + ...); }, reader.missed.tied());
      }
    }
    return count;
  }

  template <class Condition>
  bool all_reads(const Condition& condition) const {
    return std::ranges::all_of(reads_, condition);
  }
  bool is_last_iteration() const { return job_.iteration + 1 == task_.iterations; }

  const Evidence& evidence_;
  const Scenario& scenario_;
  const Writes& writes_;
  const int index_;
  const Task& task_;
  const std::vector<int> reads_;
  const bool is_onlooker_;
  Actor job_;
  std::map<int, Rank> ranks_;
};

/// Each step goes to one copy.
void check_shared(const Scenario& scenario, const OffersCheck& one, const OffersCheck& other) {
  const std::set<Step> ones = one.offered(), others = other.offered();
  for (Step step = 0; step < scenario.steps; ++step) {
    const auto copies = ones.count(step) + others.count(step);
    if (copies > 1) throw Violation(text("a shared step goes to two copies: ", step));
    if (copies == 0 && one.is_due(step) && one.has_read_to_the_end() && other.has_read_to_the_end())
      throw Violation(text("a shared step goes to no copy: ", step));
  }
}

}  // namespace

void check_offers(const Evidence& evidence) {
  std::map<std::string, OffersCheck> first_copies;
  for (int index = 0; index < std::ssize(evidence.scenario.tasks); ++index) {
    const Task& task = evidence.scenario.tasks[index];
    if (task.reads.empty()) continue;
    if (task.batch > 0 && task.reads.size() > 1) {
      for (const int variable : task.reads) OffersCheck(evidence, index, {variable}).run();
      continue;
    }
    OffersCheck offers(evidence, index, task.reads);
    offers.run();
    if (task.reader.share.empty()) continue;
    const auto [first, is_first] = first_copies.emplace(task.reader.share, offers);
    if (!is_first) check_shared(evidence.scenario, first->second, offers);
  }
}

}  // namespace hetstage::simulation
