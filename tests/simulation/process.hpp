#pragma once

#include "client.hpp"
#include "history.hpp"

namespace hetstage::simulation {

/// What the processes of one history share.
struct Setting {
  World& world;
  const Scenario& scenario;
  Cluster& cluster;
  History& history;

  /// The greeting of a new client, outside the workflow.
  wire::Hello hello() const { return {.self = world.random.bits()}; }
  /// The workflow's name on the service.
  std::string run() const {
    return scenario.service.persistent && scenario.has_workflow ? "run" : "";
  }
};

/// One rank of one job. It makes its task's calls one after another, and records them.
class Process {
 public:
  /// `window` is the steps that the rank has been offered, and outlasts it as in a checkpoint.
  /// `on_exit` is told whether it has failed.
  Process(const Setting& setting, Actor actor, std::set<Step>& window,
          std::function<void(bool)> on_exit);

  /// It is killed during that call, or during its last.
  void doom(int call) { calls_to_live_ = call; }
  void kill() { exit(true); }

 private:
  void plan_job();
  Calls reading_of(Step step, bool was_offered);
  /// Makes these the next calls.
  void insert(const Calls& calls) { calls_.insert(calls_.begin(), calls.begin(), calls.end()); }
  void proceed();
  /// Only asynchronous puts overtake each other.
  bool must_await_async();
  Time pause();

  void make(const Put& call);
  void make(EndStep call);
  void make(const Finish& call);
  void make(const Get& call);
  void make(const Info& call);
  void make(const Release& call);
  void make(const Next& call);
  void make(const Latest& call);
  void make(const Exit& call);

  Record& begin(Call call);
  /// Gives the call a time limit, or none.
  Client::Timeout limit(Record& record);
  wire::Patience patience(const Record& record) const;
  /// Records the end of a call, and lets the program go on.
  Client::Done end(Record& record);
  /// What the program does about a call's result.
  void react(const Record& record);
  void exit(bool failed);

  const std::string& name_of(int variable) const { return scenario_.variables[variable].plan.name; }
  std::vector<std::string> names_of(const std::vector<int>& variables) const;

  World& world_;
  const Scenario& scenario_;
  Cluster& cluster_;
  History& history_;
  const Actor actor_;
  const Task& task_;
  std::set<Step>& window_;
  std::function<void(bool)> on_exit_;
  Client client_;

  std::deque<Call> calls_;
  int async_puts_ = 0;  ///< Under way.
  bool awaits_async_ = false;
  int timeouts_left_ = 4;
  int holes_ = 0;
  std::optional<int> calls_to_live_;
  wire::TransactionId transaction_ = 0;
  std::vector<Record*> transaction_puts_;
  bool transaction_failed_ = false;
};

}  // namespace hetstage::simulation
