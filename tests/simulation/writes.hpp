#pragma once

// The writers' half of the model: what a step may hold, and what it must, by the calls alone.

#include "history.hpp"

namespace hetstage::simulation {

/// One try of a put. A timeout and a restart each lead to another, with the same serial number.
struct Write {
  const Record& record;
  const Put& put;
  int version = 0;
  Tick shown = never;         ///< From then on a reader may see it.
  Tick acknowledged = never;  ///< That of its transaction, if it is in one.
  bool binds = false;         ///< It is acknowledged, and no restart takes it back or repeats it.

  bool has(std::int64_t row, std::int64_t column) const {
    return put.box.lo[0] <= row && row < put.box.hi[0] && put.box.lo[1] <= column &&
           column < put.box.hi[1];
  }
  bool binds_by(Tick tick) const { return binds && acknowledged <= tick; }
};

class Writes {
 public:
  Writes(const Scenario& scenario, const History& history);

  const std::vector<Write>& of(int variable, Step step) const {
    return steps_.at(variable).at(step);
  }

  /// Whether all of a box may be there by then, and whether it must be.
  bool may_cover(int variable, Step step, const Box& box, Tick tick = never) const;
  bool must_cover(int variable, Step step, const Box& box, Tick tick = never) const;
  /// The same for a whole step, leaving aside whether its writers have closed it.
  bool may_be_whole(int variable, Step step, Tick tick = never) const;
  bool must_be_whole(int variable, Step step, Tick tick = never) const;
  /// Whether every rank that writes the variable may have closed the step by then.
  bool may_be_closed(int variable, Step step, Tick tick) const;

  /// Whether `later`, where it overlaps, surely takes the place of `earlier` with other contents.
  bool replaces(const Write& later, const Write& earlier) const;

  bool has_failed_writer(int variable) const;
  bool has_restarted_writer(int variable) const;
  /// How many of its writer tasks use transactions.
  int transactional_writers(int variable) const;
  bool has_restarted(int task) const { return restarted_.contains(task); }

 private:
  void add(const Record& record, const Put& put);
  void bind(std::vector<Write>& writes) const;
  /// A restart discards a task's blocks with those that they hide, and it may fail to put them
  /// again.
  bool may_have_lost_blocks(int variable) const;

  const Scenario& scenario_;
  const History& history_;
  std::vector<std::vector<std::vector<Write>>> steps_;  ///< By variable and step.
  std::map<std::pair<int, int>, int> last_attempts_;    ///< By task and iteration.
  std::set<int> restarted_;
};

}  // namespace hetstage::simulation
