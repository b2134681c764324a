#pragma once

// What a history is about: a service, a workflow, its programs, and how much goes wrong.

#include <variant>

#include "wire/messages.hpp"
#include "world.hpp"

namespace hetstage::simulation {

// The calls that a program makes. Variables and tasks are named by their places in the scenario.

struct Put {
  enum class Way { inlined, placed, reserved, abandoned, lent };

  int variable = 0;
  Step step = 0;
  Box box;
  int content = 0;  ///< Puts with the same content agree where they overlap.
  std::string attrs;
  Way way = Way::inlined;
  bool fortran = false;
  bool async = false;  ///< Only if it agrees with all that its rank has under way.
  bool in_transaction = false;
  int serial = 0;  ///< Counts up in the program's order. A restarted job repeats it.
  HETSTAGE_FIELDS(variable, step, box, content, attrs, way, async, in_transaction, serial)
};

struct EndStep {
  Step step = 0;
  bool abort = false;
  bool names_variables = false;
  HETSTAGE_FIELDS(step, abort, names_variables)
};

struct Finish {
  int variable = 0;
  HETSTAGE_FIELDS(variable)
};

struct Get {
  int variable = 0;
  Step step = 0;
  Box box;
  bool was_offered = false;
  HETSTAGE_FIELDS(variable, step, box, was_offered)
};

/// Of a step that has been offered.
struct Info {
  int variable = 0;
  Step step = 0;
  HETSTAGE_FIELDS(variable, step)
};

struct Release {
  int variable = 0;
  Step step = 0;
  HETSTAGE_FIELDS(variable, step)
};

/// A turn of `steps`, over all that the task reads.
struct Next {
  Step after = -1;
  std::optional<int> variable;  ///< Set if it stands for one stream's part in an Arrive.
  HETSTAGE_FIELDS(after, variable)
};

/// A turn of `arrivals`, in which each variable that the task reads is a stream. It is recorded as
/// a Next for each. Those that give nothing in this turn are recorded as if they had timed out.
struct Arrive {};

struct Latest {};

/// The last call of every process, even of one that is killed.
struct Exit {
  bool failed = false;
  HETSTAGE_FIELDS(failed)
};

using Call = std::variant<Put, EndStep, Finish, Get, Info, Release, Next, Arrive, Latest, Exit>;
using Calls = std::vector<Call>;

struct Variable {
  /// Has its name even if it is not declared. Its readers' and writers' ranks are spelt out.
  wire::VariablePlan plan;
  bool declared = true;
  Dims shape;
  bool gives_shape = true;  ///< Otherwise its steps reach as far as their blocks.
  int element_bytes = 8;
  std::vector<int> writers;
};

struct Task {
  enum class Reading { none, steps, gets, latest };

  wire::TaskPlan plan;
  bool outside = false;
  int restarts = 0;
  bool may_fail = false;  ///< As with `max_failures`: the run goes on without it.
  int iterations = 1;
  bool catches = false;  ///< It goes on after a put has been refused.

  Reading reading = Reading::none;
  std::vector<int> reads;
  wire::ReaderPlan reader;  ///< For each of them.
  Step quits_at = max_extent;
  int batch = 0;  ///< If not 0, it follows its steps with `arrivals`, so many at a time.

  std::vector<int> writes;
  bool transactional = false;
  bool recomputes = false;  ///< Each attempt puts other bits.
  bool finishes = false;
  /// By rank and step. A task that reads puts a step when it has been offered that.
  std::vector<std::vector<Calls>> script;

  const std::string& name() const { return plan.name; }
  bool is_reader(int rank) const { return std::ranges::count(reader.ranks, rank) > 0; }
  /// Whether it is not simply offered every step that it wants.
  bool is_selective() const { return reader.latest || reader.drop || !reader.share.empty(); }
};

struct Service {
  int servers = 1;
  int stores = 1;  ///< The last servers. The others relay.
  std::int64_t memory_bytes = 0;
  bool is_tight = false;
  bool spills = false;
  bool persistent = false;
  Policy policy = Policy::rad;
  HETSTAGE_FIELDS(servers, stores, memory_bytes, spills, persistent, policy)
};

/// Those that are no time are percentages.
struct Mishaps {
  int latency = 0;   ///< Of a message, at most, unless it is late.
  int late = 0;      ///< Of messages and workers' jobs.
  int stalls = 0;    ///< Of calls: the program takes seconds to come to it.
  int timeouts = 0;  ///< Of calls: it has a time limit.
  int deaths = 0;    ///< Of jobs.
  int crashes = 0;   ///< How many, at most.
  HETSTAGE_FIELDS(latency, late, stalls, timeouts, deaths, crashes)
};

struct Scenario {
  Service service;
  Mishaps mishaps;
  bool has_workflow = true;
  Step steps = 0;
  /// The percentage of its usual irregular calls and options that it has. With few, and many steps,
  /// streams get routes.
  int oddity = 100;
  std::vector<Variable> variables;
  std::vector<wire::FilePlan> files;
  std::vector<Task> tasks;  ///< Those of the loop take turns in this order.

  /// The first step that a job of a task that only writes puts.
  Step first_step(const Task& task, int iteration) const {
    return steps * iteration / task.iterations;
  }
  bool is_writer(const Task& task, int rank, int variable) const;
  /// Across servers, a route needs the same boxes at even intervals.
  bool is_regular() const { return oddity < 100 && service.servers > 1; }
  bool is_odd(Random& random, int percent) const {
    return random.percent(percent) && (oddity == 100 || random.percent(oddity));
  }
};

/// But for its memory.
Service random_service(Random& random);
Mishaps random_mishaps(Random& random, const Service& service);
Scenario random_scenario(Random& random);
/// With `at_once`, `max_failures`, `arrivals` and `keep: N`.
Scenario ensemble_scenario(Random& random);
/// Long and mostly steady streams on one private server.
Scenario steady_scenario(Random& random);
/// Within `bounds`, which is not empty, and not empty itself.
Box random_box(Random& random, const Box& bounds);

/// An element, as its first eight bytes, which the others repeat.
using Value = std::uint64_t;

/// `index` is the element's in the whole array. In hexadecimal, a value shows where it is from.
inline Value value_of(const Put& put, int version, std::int64_t index) {
  return Value(put.variable + 1) << 48 | Value(put.step) << 40 | Value(put.content) << 24 |
         Value(version) << 16 | Value(index);
}

/// Visits the positions of a box of two axes, in C order.
template <class Visit>
void for_each_position(const Box& box, const Visit& visit) {
  for (auto row = box.lo[0]; row < box.hi[0]; ++row) {
    for (auto column = box.lo[1]; column < box.hi[1]; ++column) visit(row, column);
  }
}

}  // namespace hetstage::simulation
