#pragma once

#include <deque>

#include "server/flow/steps/reader.hpp"
#include "server/flow/steps/step_state.hpp"
#include "server/flow/steps/step_watermark.hpp"
#include "wire/files.hpp"

namespace hetstage::server {

/// A dataset as one flush has left it: the first `shape` elements of a step, which may since have
/// grown or been freed.
struct Snapshot {
  Step step = 0;
  std::shared_ptr<const RetainedStep> source;
  Dims shape;
};

/// What is stored of a follower. Its snapshots are not, so after a crash this tells what it misses.
struct FollowerRecord {
  std::string task;
  std::vector<std::string> names;
  Step last = -1;          ///< The last step of any of these datasets.
  bool has_begun = false;  ///< It has been offered a step.
  bool is_lossy = false;
  bool is_lost = false;  ///< It is from before a crash.
  HETSTAGE_FIELDS(task, names, last, has_begun, is_lossy, is_lost)
};

/// The steps as which `steps("FILE/PATH")` gets the flushes of one version, and who follows them.
///
/// They count on from the version's own step. A flush takes a new number only if it changes a
/// dataset that has the current one, so all that is written once keeps the version's.
class FlushedSteps {
 public:
  /// A task's loop over the steps of some datasets.
  struct Follower {
    /// The plan's `queue` counts overwritten states, as the others take no further memory.
    Follower(wire::ReaderPlan plan, bool latest);

    Reader reader;
    std::map<Step, std::map<std::string, Snapshot>> offered;  ///< Until all ranks release them.
  };
  using Loop = std::pair<std::string, std::vector<std::string>>;  ///< The task, and the names.

  explicit FlushedSteps(Step first) : first(first), last_(first) {}

  const Step first;
  std::map<Loop, Follower> followers;

  Step last() const { return last_; }
  bool has(const std::string& name) const { return history_.contains(name); }
  void add(std::map<std::string, Snapshot> datasets);

  /// The rank's next step after `after`, in all of the loop's datasets.
  std::optional<Step> peek(const Loop& loop, Step after, bool latest) const;
  /// The rank moves on from `after` to that step.
  void offer(const Loop& loop, int rank, Step after, Step step);
  /// Null if it is no flush's, or no longer kept.
  const Snapshot* find(const std::string& task, const std::string& name, Step step) const;
  bool has_offered_to(const std::string& task) const;
  /// Whether one of the task's loops has come to the last step of its datasets.
  bool has_offered_all_to(const std::string& task) const;
  void forget(const std::string& task);
  /// Replaces the records that are not lost.
  void update(std::vector<FollowerRecord>& records) const;

  /// The tasks that have not kept up with a writer that overwrites its datasets.
  std::vector<std::string> full_queues() const;
  /// Forgets the states that have been overwritten, unless they are awaited.
  void trim();

 private:
  using History = std::deque<Snapshot>;

  static const Snapshot* at(const History& history, Step step);
  bool is_awaited(const std::string& name, const History& history) const;

  Step last_;
  std::map<std::string, History> history_;
  std::set<std::string> with_several_;  ///< The datasets that have more than their newest state.
};

}  // namespace hetstage::server
