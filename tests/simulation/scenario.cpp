#include "scenario.hpp"

#include <numeric>

#include "scripts.hpp"

namespace hetstage::simulation {
namespace {

using Reading = Task::Reading;

/// Makes workflows that cannot deadlock: data flows from sources, through a filter, to readers.
class Generator {
 public:
  explicit Generator(Random& random, bool has_ensembles = false)
      : random_(random), has_ensembles_(has_ensembles) {}

  Scenario generate(bool is_steady) {
    scenario_.steps = random_.between(1, 8);
    scenario_.has_workflow = random_.percent(88);
    scenario_.service = random_service(random_);
    if (is_steady) {
      scenario_.steps = random_.between(12, 60);
      scenario_.oddity = random_.one_of({0, 0, 3, 10});
      scenario_.has_workflow = true;
      scenario_.service = {
          .is_tight = random_.percent(15), .spills = random_.percent(60), .policy = Policy::sahr};
      scenario_.service.spills &= scenario_.service.is_tight;
      const int servers = scenario_.service.servers = random_.one_of({1, 1, 2, 2, 3, 4});
      scenario_.service.stores = random_.percent(90) ? servers : random_.between(1, servers);
      if (servers > 1) scenario_.steps += 20;
      if (servers > 1) scenario_.oddity = std::min(scenario_.oddity, random_.one_of({1, 3, 10}));
    }
    scenario_.mishaps = random_mishaps(random_, scenario_.service);
    if (scenario_.oddity == 0) scenario_.mishaps.timeouts /= 10;
    add_sources();
    if (scenario_.has_workflow && random_.percent(25)) add_filter();
    for (int left = random_.one_of({0, 1, 1, 1, 1, 2, 2, 3}); left > 0; --left) add_reader();
    for (int variable = 0; scenario_.is_regular() && variable < std::ssize(scenario_.variables);
         ++variable) {
      if (scenario_.variables[variable].plan.readers.empty() && random_.percent(80))
        add_plain_reader(variable);
    }
    if (random_.percent(is_steady ? 4 : 15)) add_outside_reader();
    for (Task& task : scenario_.tasks) task.plan.restarts = task.restarts > 0;
    if (has_ensembles_) add_ensemble_options();
    choose_memory();
    write_scripts(random_, scenario_);
    return std::move(scenario_);
  }

 private:
  /// Two sources share one seat, and the run goes on without some of the tasks that fail.
  void add_ensemble_options() {
    auto& tasks = scenario_.tasks;
    if (tasks.size() > 1 && tasks[1].name().starts_with("source") && tasks[0].iterations == 1)
      tasks[0].plan.seat_group = tasks[1].plan.seat_group = "sources";
    for (Variable& variable : scenario_.variables) {
      if (variable.declared && !variable.plan.keep_all)
        variable.plan.keep_last = random_.one_of({0, 0, 0, 1, 2});
    }
    for (Task& task : tasks) {
      if (task.reading == Reading::steps && task.writes.empty() && task.reader.window < 2 &&
          task.quits_at == max_extent && !(task.outside && task.reader.latest)) {
        task.batch = random_.one_of({0, 1, 1, 2, 3});
      }
      if (task.outside || random_.percent(40)) continue;
      task.may_fail = task.plan.restarts = true;
      task.catches = false;
    }
  }

  void choose_memory() {
    std::int64_t step_bytes = 0;
    for (const Variable& variable : scenario_.variables)
      step_bytes += product(variable.shape) * variable.element_bytes;
    Service& service = scenario_.service;
    service.memory_bytes = service.is_tight ? step_bytes * random_.between(2, 12) / 4 : 1 << 30;
    // Enough for a route, until a reader that starts late makes steps pile up.
    if (service.is_tight && scenario_.oddity < 100) service.memory_bytes = 6 << 20;
  }

  void add_sources() {
    const int sources = scenario_.has_workflow ? random_.one_of({1, 1, 2}) : 1;
    for (int source = 0; source < sources; ++source) add_task("source");
    if (scenario_.has_workflow && scenario_.is_odd(random_, 15))
      join_loop(0, random_.between(2, 3));
    const int variables = std::max(random_.one_of({1, 1, 1, 2, 2, 3}), 1 + has_ensembles_);
    for (int left = variables; left > 0; --left) {
      const int variable = add_variable();
      const bool is_joint = sources > 1 && (variables == 1 || random_.percent(40));
      for (int source = 0; source < sources; ++source) {
        if (is_joint || source == variable % sources) add_write(source, variable);
      }
    }
  }

  /// A task, or two copies that share their input, whose output has the steps of that input.
  void add_filter() {
    const int output = add_variable();
    const int copies = random_.one_of({1, 1, 1, 2});
    for (int copy = 0; copy < copies; ++copy) {
      const int filter = add_task("filter");
      Task& task = scenario_.tasks[filter];
      task.reading = Reading::steps;
      task.reader.queue = random_.between(1, 3);
      if (copies > 1) {
        task.reader.share = "filters";
        task.restarts = 0;
      } else {
        task.reader.every = random_.one_of({1, 1, 2});
        task.reader.window = random_.one_of({0, 0, 1, 2});
        if (is_of_loop_alone(0) && random_.percent(70)) join_loop(filter, loop_iterations());
      }
      add_read(filter, 0);
      add_write(filter, output);
    }
  }

  void add_reader() {
    if (!scenario_.has_workflow) return add_outside_reader();
    const int index = add_task("reader");
    Task& task = scenario_.tasks[index];
    wire::ReaderPlan& plan = task.reader;
    task.reading = random_.percent(75)
                       ? Reading::steps
                       : random_.one_of({Reading::gets, Reading::gets, Reading::latest});
    plan.queue = random_.between(1, 4);
    plan.every = random_.one_of({1, 1, 1, 2, 3});
    if (random_.percent(10)) plan.ranks = {random_.between(0, task.plan.ranks - 1)};
    const int kind = random_.between(0, scenario_.oddity < 100 ? 40 : 9);
    plan.latest = task.reading == Reading::latest || (task.reading == Reading::steps && kind == 0);
    plan.drop = task.reading == Reading::steps && kind == 1;
    if (task.reading == Reading::steps && kind == 2) return share_with_copy(index);
    if (!task.is_selective()) plan.window = random_.one_of({0, 0, 0, 1, 2, 3});
    // It would ask for steps that it has released.
    if (task.reading == Reading::gets) task.restarts = 0;

    const std::vector<int> variables = some_variables();
    const auto can_take_turns = [&](int variable) { return is_of_loop_alone(variable); };
    if (task.reading == Reading::steps && std::ranges::all_of(variables, can_take_turns) &&
        random_.percent(50)) {
      join_loop(index, loop_iterations());
    } else if (random_.percent(8)) {
      task.plan.after = {scenario_.tasks[0].name()};
    } else if (plan.window < 2 && random_.percent(8)) {
      task.quits_at = random_.between(0, scenario_.steps);
    }
    for (const int variable : variables) add_read(index, variable);
  }

  void add_plain_reader(int variable) {
    const int index = add_task("reader");
    scenario_.tasks[index].reading = Reading::steps;
    scenario_.tasks[index].reader.queue = random_.between(1, 4);
    add_read(index, variable);
  }

  void share_with_copy(int first) {
    const int variable = some_variables().front();
    scenario_.tasks[first].reader.share = scenario_.tasks[first].name() + "s";
    const int copy = add_task("reader");
    scenario_.tasks[copy].reading = Reading::steps;
    scenario_.tasks[copy].reader = scenario_.tasks[first].reader;
    scenario_.tasks[copy].reader.ranks.clear();
    for (const int task : {first, copy}) add_read(task, variable);
  }

  void add_outside_reader() {
    const int index = add_task("outsider");
    Task& task = scenario_.tasks[index];
    task.outside = true;
    task.restarts = 0;
    task.reading = random_.percent(75) ? Reading::steps : Reading::latest;
    task.reader.latest = task.reading == Reading::latest || random_.percent(20);
    for (const int variable : some_variables()) add_read(index, variable);
  }

  int add_task(const char* role) {
    const int index = std::ssize(scenario_.tasks);
    Task& task = scenario_.tasks.emplace_back();
    task.plan = {text(role, index), random_.between(1, 3)};
    task.outside = !scenario_.has_workflow;
    task.restarts = task.outside ? 0 : random_.one_of({0, 2, 3});
    if (role == std::string("filter") && !scenario_.is_odd(random_, 100)) task.restarts = 0;
    task.catches = task.restarts == 0 && random_.percent(60);
    task.transactional = random_.percent(35);
    task.recomputes = random_.percent(50);
    task.finishes = random_.percent(15);
    return index;
  }

  int add_variable() {
    const int index = std::ssize(scenario_.variables);
    Variable& variable = scenario_.variables.emplace_back();
    variable.plan.name = std::string(1, "uvwx"[index]);
    variable.plan.queue = random_.between(1, 3);
    variable.plan.keep_all = scenario_.is_odd(random_, 10);
    variable.declared = scenario_.has_workflow;
    variable.shape = {random_.between(2, 8), random_.between(1, 6)};
    if (scenario_.is_regular() && random_.percent(80)) variable.shape[0] += 4;
    // Outside a workflow, a get of a hole in a step with no shape waits for another writer.
    variable.gives_shape = !variable.declared || !scenario_.is_odd(random_, 10);
    // Servers exchange the larger ones in bulk.
    variable.element_bytes =
        random_.percent(scenario_.service.is_tight && scenario_.oddity < 100 ? 40 : 6) ? 8192
        : scenario_.service.is_tight                                                   ? 2048
                                                                                       : 8;
    return index;
  }

  void add_write(int index, int written) {
    Task& task = scenario_.tasks[index];
    Variable& variable = scenario_.variables[written];
    const bool is_one = !task.outside && random_.percent(12);
    variable.plan.writers.push_back(
        {task.name(),
         is_one ? std::vector{random_.between(0, task.plan.ranks - 1)} : all_ranks(task)});
    variable.writers.push_back(index);
    task.writes.push_back(written);
  }

  void add_read(int index, int read) {
    Task& task = scenario_.tasks[index];
    task.reader.task = task.name();
    if (task.reader.ranks.empty()) task.reader.ranks = all_ranks(task);
    task.reads.push_back(read);
    if (!task.outside) scenario_.variables[read].plan.readers.push_back(task.reader);
  }

  void join_loop(int index, int iterations) {
    scenario_.tasks[index].plan.loop = "loop";
    scenario_.tasks[index].iterations = iterations;
  }
  int loop_iterations() const { return scenario_.tasks[0].iterations; }
  bool is_of_loop_alone(int variable) const {
    return std::ranges::all_of(scenario_.variables[variable].writers,
                               [&](int task) { return scenario_.tasks[task].iterations > 1; });
  }

  /// One or two.
  std::vector<int> some_variables() {
    const int count = std::ssize(scenario_.variables);
    const int first = random_.between(0, count - 1);
    if (count == 1 || random_.percent(has_ensembles_ ? 20 : 55)) return {first};
    return {first, (first + random_.between(1, count - 1)) % count};
  }

  static std::vector<int> all_ranks(const Task& task) {
    std::vector<int> ranks(task.plan.ranks);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  Random& random_;
  const bool has_ensembles_;
  Scenario scenario_;
};

}  // namespace

bool Scenario::is_writer(const Task& task, int rank, int variable) const {
  return std::ranges::any_of(variables[variable].plan.writers, [&](const wire::WriterPlan& writer) {
    return writer.task == task.name() && std::ranges::count(writer.ranks, rank) > 0;
  });
}

Service random_service(Random& random) {
  Service service;
  service.servers = random.between(1, 4);
  service.stores = random.percent(70) ? service.servers : random.between(1, service.servers);
  service.persistent = random.percent(30);
  service.is_tight = random.percent(25);
  service.spills = service.is_tight && random.percent(60);
  service.policy = random.one_of({Policy::rad, Policy::rasar, Policy::rasia, Policy::sahr});
  return service;
}

Mishaps random_mishaps(Random& random, const Service& service) {
  return {
      .latency = random.one_of({5, 50, 50, 300}),
      .late = random.one_of({0, 2, 10}),
      .stalls = random.one_of({0, 0, 1, 5}),
      .timeouts = random.one_of({0, 0, 20}),
      .deaths = random.one_of({0, 0, 40, 70}),
      .crashes = service.persistent ? random.between(0, 3) : 0,
  };
}

Scenario random_scenario(Random& random) { return Generator(random).generate(false); }
Scenario ensemble_scenario(Random& random) { return Generator(random, true).generate(false); }
Scenario steady_scenario(Random& random) { return Generator(random).generate(true); }

Box random_box(Random& random, const Box& bounds) {
  Box box = bounds;
  for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
    box.lo[axis] = random.between(bounds.lo[axis], bounds.hi[axis] - 1);
    box.hi[axis] = random.between(box.lo[axis] + 1, bounds.hi[axis]);
  }
  return box;
}

}  // namespace hetstage::simulation
