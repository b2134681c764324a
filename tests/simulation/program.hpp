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
  /// The same, for one that has connected through the run's folder.
  wire::Hello hello_to_run() const {
    wire::Hello greeting = hello();
    greeting.run = run();
    return greeting;
  }
  /// The workflow's name on the service.
  std::string run() const {
    return scenario.service.persistent && scenario.has_workflow ? "run" : "";
  }
  NodeId gateway(const Actor& actor) const {
    return (actor.task + actor.rank) % scenario.service.servers;
  }
  /// How long a program takes to come to its next call.
  Time pause() const {
    Random& random = world.random;
    if (random.percent(scenario.mishaps.stalls)) return random.between(second / 2, 3 * second);
    const int messages = random.one_of({0, 0, 1, 1, 10});
    return messages * cluster.delay();
  }
};

/// One rank of one job, as the launcher sees it.
class Program {
 public:
  /// Is told whether the program has failed.
  using OnExit = std::function<void(bool)>;

  virtual ~Program() = default;
  /// It is killed during that call, or during its last.
  virtual void doom(int call) = 0;
  virtual void kill() = 0;
};

}  // namespace hetstage::simulation
