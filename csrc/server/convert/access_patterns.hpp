#pragma once

#include <map>
#include <set>

#include "server/store/block.hpp"

namespace hetstage::server {

/// What a reader has asked to be done to a variable's elements.
struct Transform {
  Arrangement arrangement;
  std::string plugin;  ///< Instead of an arrangement, with its exact selection.
  Selection selection;
  HETSTAGE_FIELDS(arrangement, plugin, selection)
};

/// The access patterns of SAHR: which boxes of each variable each task has asked for, with which
/// transform, and whether prefetching them has been in time.
class AccessPatterns {
 public:
  /// A box is forgotten when its task has had this many steps without asking for it.
  static constexpr int lifetime_steps = 8;
  static constexpr std::size_t max_boxes = 4096;  ///< For each variable.
  static constexpr int max_rest_steps = 64;

  struct Job {
    Transform transform;
    Box box;  ///< Unused for a plugin.
    std::set<std::string> tasks;
  };

  enum class Result {
    miss,  ///< Nothing was prefetched.
    late,  ///< The prefetch had not finished.
    hit,
  };

  void note(const std::string& variable, const std::string& task, const Transform& transform,
            const Box& box, StepId step, Result result);

  bool knows(const std::string& variable) const { return variables_.contains(variable); }

  /// Counts a new step of the variable, which the tasks in `uninterested` do not read.
  void age(const std::string& variable, const std::vector<std::string>& uninterested);

  /// What to prefetch of a block: each transform's boxes within it, merged where they intersect.
  std::vector<Job> jobs(const std::string& variable, const Box& block,
                        const std::vector<std::string>& uninterested) const;

 private:
  struct TaskHistory {
    std::vector<std::pair<Box, int>> boxes;  ///< Each with the steps since it was asked for.
    int rest = 0;                            ///< Steps for which prefetching is suspended.
    int penalty = 0;                         ///< `rest` after the next late prefetch.
    // A step counts once, however many ranks read it from however many blocks.
    StepId last_hit = 0;
    StepId last_late = 0;
  };
  struct Pattern {
    Transform transform;
    std::map<std::string, TaskHistory> histories;  ///< By task.
  };
  struct VariablePatterns {
    std::map<std::string, Pattern> patterns;  ///< By encoded Transform.
    std::size_t boxes = 0;
  };

  std::map<std::string, VariablePatterns> variables_;
};

}  // namespace hetstage::server
