#pragma once

#include "server/flow/steps/variable.hpp"
#include "server/flow/tasks/task_table.hpp"

namespace hetstage::server {

/// A workflow that has been declared.
struct Run {
  /// The journal's record.
  struct State {
    std::string name;  ///< Empty on a private service.
    std::vector<wire::TaskPlan> tasks;
    std::vector<wire::VariablePlan> variables;
    std::string trace;
    double epoch = 0;
    std::string launcher;  ///< The launcher's task; empty while the run is suspended.
    std::vector<wire::FilePlan> files;
    HETSTAGE_FIELDS(name, tasks, variables, trace, epoch, launcher, files)
  };

  State state;
  std::map<std::string, Variable*> external;  ///< Variables that others write, by the run's names.
  std::set<std::string> topics;
  std::vector<std::string> warnings;

  bool suspended() const { return state.launcher.empty(); }
};

/// The variables, and which of them a name stands for.
///
/// On a persistent service, a run's tasks see only its own variables and its external ones. Others
/// see the service's own, and those of runs as "RUN:NAME". To read, NAME will do for that, if the
/// service has no such variable and only one run has.
class Catalog {
 public:
  using Key = std::pair<std::string, std::string>;  ///< A variable's label, and its run.

  Catalog(Policy policy, Mailbox& mail, JournalChanges& changes, StepStorage& storage)
      : policy_(policy), mail_(mail), changes_(changes), storage_(storage) {}

  std::map<Key, Variable> variables;
  std::map<std::string, Run> runs;

  Run* find_run(const std::string& name);
  const Run* find_run(const std::string& name) const;
  /// Null if `sweep` has removed it.
  Variable* find(std::uint64_t id);

  /// These create the variable if need be. Throws Error if several runs have that name.
  Variable& to_read(Task& task, int rank, const std::string& name);
  /// For `steps`: binds the name to one variable for this rank, until `end_pass`.
  Variable& to_follow(Task& task, int rank, const std::string& name, bool begins);
  void end_pass(Task& task, int rank, const std::string& name);
  Variable& to_write(Task& task, int rank, const std::string& name);
  /// What the name stands for outside all runs.
  Variable& shared(const std::string& name);
  /// A run's own variable. It takes over the service's of that name if that has only waiting
  /// readers.
  Variable& declare(const std::string& run, const std::string& label);

  /// What the task calls the variable; none if it cannot see it.
  std::optional<std::string> name_for(const Task& task, const Variable& variable) const;

  Variable& add(const Variable::State& state);
  /// Whether there are many more variables than the last sweep has left.
  bool needs_sweep() const { return variables.size() > 2 * swept_size_ + 64; }
  /// Removes the variables that have no state worth keeping, except these.
  void sweep(const std::set<const Variable*>& referred_to);

 private:
  Variable& at(const std::string& run, const std::string& label);
  Variable* find_qualified(const std::string& name);
  std::vector<const Variable*> in_use(const std::string& label) const;

  Policy policy_;
  Mailbox& mail_;
  JournalChanges& changes_;
  StepStorage& storage_;
  Variable::ById by_id_;
  std::uint64_t last_id_ = 0;
  std::size_t swept_size_ = 0;
};

}  // namespace hetstage::server
