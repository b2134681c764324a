#pragma once

#include <map>
#include <set>
#include <string>

namespace hetstage::server {

using TaskSet = std::set<std::string>;

/// Which tasks wait for which, at one moment.
class WaitGraph {
 public:
  void add(const std::string& waiter, const TaskSet& providers) {
    edges_[waiter].insert(providers.begin(), providers.end());
  }

  bool has_waits(const std::string& waiter) const { return edges_.contains(waiter); }

  /// Whether `waiter` waits for `provider`, directly or not.
  bool waits_for(const std::string& waiter, const std::string& provider) const;

  /// The tasks on cycles that nothing can break, among those that are `blocked`. A waiter is not
  /// deadlocked if any one of its providers can proceed.
  TaskSet deadlocked(TaskSet blocked) const;

 private:
  std::map<std::string, TaskSet> edges_;
};

}  // namespace hetstage::server
