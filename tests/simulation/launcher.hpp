#pragma once

#include "process.hpp"

namespace hetstage::simulation {

/// Starts and restarts the jobs, and tells the service what `hetstage run` would. After a final
/// failure it lets the running jobs go on, so that all their waits must come to an end.
class Launcher {
 public:
  explicit Launcher(const Setting& setting);

  /// Runs the workflow, and fills in the history. Throws Violation if it hangs.
  void run();
  /// Deletes what is kept. Throws Violation if the servers still hold anything then.
  void clean_up();

 private:
  struct Job {
    enum class State { waiting, running, done, failed };

    State state = State::waiting;
    int iteration = 0;
    int attempt = 0;
    std::vector<Process*> ranks;
    int exited = 0;
    bool has_failed = false;
    std::optional<int> withheld;  ///< The last rank, whose end the service hears with the job's.
  };

  void declare();
  void start_jobs();
  bool can_start(int task) const;
  void start(int task);
  void spawn(int task);
  void rank_ended(int task, int rank, bool failed);
  void job_ended(int task);
  void give_up(int task);
  bool will_restart(int task) const;

  /// One request after another.
  void tell(wire::Request request, std::function<void()> done = [] {});
  void tell_next();
  /// When all else is at rest.
  wire::Reply ask(Client& client, wire::Request request);
  wire::Status status(Client& client);

  const Setting setting_;
  World& world_;
  const Scenario& scenario_;
  Client client_;
  std::deque<std::pair<wire::Request, std::function<void()>>> untold_;
  std::vector<Job> jobs_;  ///< By task.
  std::deque<Process> processes_;
  std::map<std::pair<int, int>, std::set<Step>> windows_;  ///< By task and rank.
  bool is_failing_ = false;
};

}  // namespace hetstage::simulation
