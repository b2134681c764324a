#pragma once

#include <map>
#include <set>

#include "server/core/containers.hpp"

namespace hetstage::server {

class Variable;

/// By id and not by address, so that a simulated history replays exactly.
struct VariableOrder {
  bool operator()(const Variable* one, const Variable* other) const;
};

/// A task of a workflow, or the ranks of one program outside any.
struct Task {
  /// The journal's record.
  struct State {
    wire::TaskPlan plan;
    std::uint32_t number = 0;
    std::string run;  ///< Whose names it uses; empty on a private service.
    bool outside = false;
    bool started = false;  ///< False before its first job, and between iterations.
    bool in_job = false;
    bool last = true;  ///< No iteration follows this one.
    bool failed = false;
    std::int64_t iteration = 0;
    HETSTAGE_FIELDS(plan, number, run, outside, started, in_job, last, failed, iteration)
  };

  State state;
  ByRank<int> live;  ///< The ranks that have not ended, each with its number of sessions.
  std::set<Variable*, VariableOrder> roles;  ///< The variables that it reads or writes.
  /// By name and rank, the variables whose `steps` an outside client is following.
  std::map<std::pair<std::string, int>, Variable*> followed;
  ByRank<Step> front;  ///< The highest step that each rank has put of any variable.
  /// The last step that each rank has closed in all variables, present or future.
  ByRank<Step> closed;
  std::set<SessionId> sessions;  ///< Of its present job.
  std::set<int> connected;       ///< The ranks that have connected in its present job.
  bool is_pausing = false;       ///< Its job has ended, and its open requests are being cancelled.
  /// By rank, the outside clients that open files for it.
  std::map<int, std::set<std::string>> processes;

  const wire::TaskPlan& plan() const { return state.plan; }
  bool ended() const { return live.empty(); }
  /// Whether a rank has connected and disconnected in an iteration that is not the last. The
  /// launcher reports no end for such a rank, and it may be in MPI_Finalize, waiting for the
  /// others.
  bool has_left(int rank) const {
    const auto found = live.find(rank);
    return state.in_job && !state.last && connected.contains(rank) && found != live.end() &&
           found->second == 0;
  }
  /// Makes all its ranks live.
  void revive();
  /// These ranks in order, or all if there are none. Throws Error if it lacks one.
  std::vector<int> chosen(std::vector<int> ranks) const;
};

/// All tasks. A workflow's rank lives until the launcher reports its end, however often it
/// connects. An outside rank lives until it disconnects.
class TaskTable {
 public:
  /// Gives it a number, unless it has one.
  Task& add(Task::State state);
  void remove(const std::string& task);
  /// No new task gets this number, which blocks of one that has gone still have.
  void skip_to(std::uint32_t number) { last_number_ = std::max(last_number_, number); }

  /// Throws Error if the workflow has no such rank.
  Task& join(const ClientId& client, const std::string& run);
  /// Returns whether the rank has no session left.
  bool leave(const ClientId& client);
  void forget_process(const std::string& process);

  /// Throws Error if there is none.
  Task& at(const std::string& name);
  const Task* find(const std::string& name) const;
  const Task* find(std::uint32_t number) const;
  const std::map<std::string, Task>& tasks() const { return tasks_; }
  /// The names of a run's own tasks.
  std::vector<std::string> of_run(const std::string& run) const;

  /// Whether they are of one loop, and so never run together.
  bool take_turns(const std::string& task, const std::string& other) const;
  /// Whether `task` cannot start until the job of `other` has ended.
  bool comes_after(const std::string& task, const std::string& other) const;

 private:
  std::map<std::string, Task> tasks_;
  std::map<std::uint32_t, const Task*> by_number_;
  std::uint32_t last_number_ = 0;
};

}  // namespace hetstage::server
