#pragma once

#include "program.hpp"

namespace hetstage::simulation {

/// Starts and restarts the jobs, and tells the service what `hetstage run` would. After a final
/// failure it lets the running jobs go on, so that all their waits must come to an end.
class Launcher {
 public:
  using Spawn = std::function<std::unique_ptr<Program>(Actor, Program::OnExit)>;

  Launcher(const Setting& setting, Spawn spawn);

  /// Runs the workflow, and fills in the history. Throws Violation if it hangs.
  void run();
  /// When all else is at rest.
  wire::Reply ask(wire::Request request) { return ask(client_, std::move(request)); }
  /// Deletes what is kept. Throws Violation if the servers still hold anything then.
  void clean_up();

 private:
  struct Job {
    enum class State { waiting, running, done, failed };

    State state = State::waiting;
    int iteration = 0;
    int attempt = 0;
    std::vector<Program*> ranks;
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
  /// Whether the run survives a failure of its job.
  bool will_rewind(int task) const;

  /// One request after another.
  void tell(wire::Request request, std::function<void()> done = [] {});
  void tell_next();
  wire::Reply ask(Client& client, wire::Request request);
  wire::Status status(Client& client);

  const Setting setting_;
  World& world_;
  const Scenario& scenario_;
  Client client_;
  std::deque<std::pair<wire::Request, std::function<void()>>> untold_;
  std::vector<Job> jobs_;  ///< By task.
  Spawn spawn_;
  std::vector<std::unique_ptr<Program>> programs_;
  bool is_failing_ = false;
};

}  // namespace hetstage::simulation
