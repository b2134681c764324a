#include "plot.hpp"

#include <numeric>

namespace hetstage::simulation::files {
namespace {

Task& add_task(Scenario& scenario, Random& random, const char* role) {
  const auto index = scenario.tasks.size();
  Task& task = scenario.tasks.emplace_back();
  task.restarts = random.one_of({0, 2, 3});
  task.plan = {.name = text(role, index), .ranks = random.between(1, 2)};
  task.plan.restarts = task.restarts > 0;
  return task;
}

wire::ReaderPlan random_options(Random& random, const wire::FilePlan& files) {
  wire::ReaderPlan plan{.queue = files.queue};
  plan.every = random.one_of({1, 1, 1, 2, 3});
  plan.window = random.one_of({0, 0, 0, 1, 2});
  plan.latest = random.percent(15);
  plan.drop = random.percent(15);
  return plan;
}

/// As the launcher plans it.
void add_reader(Scenario& scenario, Random& random, wire::ReaderPlan plan, bool comes_after) {
  wire::FilePlan& files = scenario.files.front();
  Task& task = add_task(scenario, random, "reader");
  if (comes_after) task.plan.after = files.writers;
  if (random.percent(15)) task.quits_at = random.between(0, scenario.steps);
  plan.task = task.name();
  plan.ranks.resize(task.plan.ranks);
  std::iota(plan.ranks.begin(), plan.ranks.end(), 0);
  const bool is_late = comes_after || files.ready_at_end;
  files.readers.push_back({plan, is_late, (is_late || task.plan.restarts) && plan.window == 0});
  task.reader = std::move(plan);
}

}  // namespace

Plot random_plot(Random& random, const std::string& folder) {
  using enum Plot::Style;
  Plot plot{.style = random.one_of({series, series, rewrite, append, rename, rotate, flushing})};
  Scenario& scenario = plot.scenario;
  scenario.steps = random.between(1, 7);
  scenario.service = random_service(random);
  scenario.service.memory_bytes = 1 << 30;
  scenario.mishaps = random_mishaps(random, scenario.service);
  scenario.files.push_back({.name = "*.h5",
                            .glob = "*.h5",
                            .root = folder + "/",
                            .writers = {add_task(scenario, random, "writer").name()},
                            .queue = random.between(1, 4),
                            .keep_all = random.percent(10),
                            .ready_at_end = random.percent(10)});
  for (int left = random.one_of({0, 1, 1, 1, 2}); left > 0; --left) {
    wire::ReaderPlan plan = random_options(random, plot.plan());
    const bool comes_after = random.percent(20);
    if (!plot.has_one_name() && random.percent(15)) {
      plan.share = text("copies", left);
      add_reader(scenario, random, plan, comes_after);
    }
    add_reader(scenario, random, plan, comes_after);
    if (plot.style == flushing && random.percent(50)) {
      scenario.files.front().readers.back().datasets = {plot.name(0, 0) + "/state"};
    }
  }
  return plot;
}

}  // namespace hetstage::simulation::files
