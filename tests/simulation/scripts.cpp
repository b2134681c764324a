#include "scripts.hpp"

namespace hetstage::simulation {
namespace {

/// How the ranks that write a variable divide it.
enum class Division {
  tiles,
  ghosts,  ///< Tiles that overlap by a row.
  whole,   ///< Each puts the same array.
  rivals,  ///< Each puts another.
};

class ScriptWriter {
 public:
  ScriptWriter(Random& random, Scenario& scenario)
      : random_(random),
        scenario_(scenario),
        is_well_formed_(random.percent(50)),
        async_percent_(random.one_of({0, 0, 30, 100})) {
    for (std::size_t left = scenario.variables.size(); left > 0; --left) {
      const auto odd = is_well_formed_ ? Division::whole : Division::rivals;
      divisions_.push_back(
          random.one_of({Division::tiles, Division::tiles, Division::tiles, Division::ghosts,
                         Division::ghosts, Division::whole, odd}));
      if (scenario.oddity < 100 && random.percent(scenario.is_regular() ? 97 : 85))
        divisions_.back() = Division::tiles;
      const int gap_percent =
          scenario.oddity == 0 ? 0 : random.one_of({0, 0, scenario.is_regular() ? 3 : 30});
      auto& gaps = gaps_.emplace_back();
      while (std::ssize(gaps) < scenario.steps) gaps.push_back(random.percent(gap_percent));
      // As a mesh is put once, or now and then.
      if (scenario.oddity < 100 && gaps_.size() > 1 && random.percent(40)) {
        for (Step step = 1; step < scenario.steps; ++step) gaps[step] = !random.percent(4);
      }
    }
  }

  void write(Task& task) {
    for (int rank = 0; rank < task.plan.ranks; ++rank) {
      auto& script = task.script.emplace_back();
      for (Step step = 0; step < scenario_.steps; ++step) {
        Calls& calls = script.emplace_back();
        if (task.writes.empty()) continue;
        const bool aborts = task.transactional && is_odd(8);
        if (aborts) add_step(calls, task, rank, step, true);
        if (!aborts || !may_leave_holes(task) || random_.percent(50))
          add_step(calls, task, rank, step, false);
      }
    }
  }

 private:
  /// A restarted filter does not go back for the incomplete steps that have been discarded.
  bool may_leave_holes(const Task& task) const {
    return !is_well_formed_ && (task.reads.empty() || task.restarts == 0);
  }

  void add_step(Calls& calls, const Task& task, int rank, Step step, bool aborts) {
    for (const int variable : task.writes) {
      if (!scenario_.is_writer(task, rank, variable) || gaps_[variable][step]) continue;
      Put field{variable, step, part_of(task, rank, variable)};
      field.in_transaction = task.transactional;
      if (aborts || divisions_[variable] == Division::rivals) field.content = ++last_content_;
      add_field(calls, task, field);
    }
    if (task.transactional)
      calls.push_back(
          EndStep{step, aborts, is_odd(20) != (scenario_.oddity < 100 && task.finishes)});
  }

  void add_field(Calls& calls, const Task& task, Put field) {
    const Variable& variable = scenario_.variables[field.variable];
    const bool may_change =
        !is_well_formed_ || (field.in_transaction && is_all_in_transactions(variable));
    // No step of tiles is complete before a rank has put its own.
    const bool is_needed = divisions_[field.variable] == Division::tiles && !field.box.empty();
    if ((may_change || is_needed) &&
        (is_odd(25) || (scenario_.oddity < 100 && field.box.lo[0] == 0 && task.catches)))
      field.attrs = new_attrs();
    if (may_leave_holes(task) && is_odd(6)) {
      if (field.box.empty() || random_.percent(50)) return;
      field.box = random_box(random_, field.box);
    }
    if (is_odd(4)) add_put(calls, changed(field), Put::Way::abandoned);

    Put first = field;
    if (field.box.shape()[1] > 1 &&
        (is_odd(20) || (scenario_.oddity < 100 && task.recomputes && task.catches))) {
      Put rest = field;
      rest.box.lo[1] = first.box.hi[1] = random_.between(field.box.lo[1] + 1, field.box.hi[1] - 1);
      if (scenario_.is_regular()) rest.box.lo[1] = first.box.hi[1] = field.box.lo[1] + 1;
      add_put(calls, rest, some_way());
    }
    add_put(calls, first, some_way());
    if (may_change && !field.box.empty() && is_odd(20)) {
      Put patch = changed(field);
      patch.box = random_box(random_, random_.percent(70) ? field.box : Box::whole(variable.shape));
      patch.attrs = random_.percent(30) ? new_attrs() : "";
      add_put(calls, patch, some_way());
    }
    if (is_odd(8)) add_put(calls, first, some_way());
  }

  void add_put(Calls& calls, Put put, Put::Way way) {
    const auto disagrees = [&](const Call& call) {
      const Put* other = std::get_if<Put>(&call);
      return other && other->variable == put.variable && other->content != put.content;
    };
    put.way = way;
    put.fortran = random_.percent(30);
    put.async =
        way != Put::Way::lent && is_odd(async_percent_) && std::ranges::none_of(calls, disagrees);
    put.serial = ++last_serial_;
    calls.push_back(std::move(put));
  }

  Box part_of(const Task& task, int rank, int written) const {
    const Variable& variable = scenario_.variables[written];
    const Division division = divisions_[written];
    Box box = Box::whole(variable.shape);
    if (division == Division::whole || division == Division::rivals) return box;
    int parts = 0, own = 0;
    for (const wire::WriterPlan& writer : variable.plan.writers) {
      // Each of the copies that share their input puts whole steps.
      if (!task.reader.share.empty() && writer.task != task.name()) continue;
      for (const int other : writer.ranks) {
        if (writer.task == task.name() && other == rank) own = parts;
        ++parts;
      }
    }
    const std::int64_t rows = variable.shape[0], ghost = division == Division::ghosts;
    box.lo[0] = std::max<std::int64_t>(rows * own / parts - ghost, 0);
    box.hi[0] = std::min(rows * (own + 1) / parts + ghost, rows);
    return box;
  }

  bool is_all_in_transactions(const Variable& variable) const {
    return std::ranges::all_of(variable.writers,
                               [&](int task) { return scenario_.tasks[task].transactional; });
  }

  bool is_odd(int percent) { return scenario_.is_odd(random_, percent); }
  Put changed(Put put) {
    put.content = ++last_content_;
    return put;
  }
  std::string new_attrs() { return text("{\"a", ++last_content_, "\": 1}"); }
  Put::Way some_way() {
    using enum Put::Way;
    if (!is_odd(100)) return random_.one_of({inlined, placed});
    return random_.one_of({inlined, inlined, inlined, placed, placed, placed, reserved, lent});
  }

  Random& random_;
  Scenario& scenario_;
  const bool is_well_formed_;
  const int async_percent_;
  // By variable:
  std::vector<Division> divisions_;
  std::vector<std::vector<bool>> gaps_;  ///< By step: nobody puts it.
  int last_content_ = 0;
  int last_serial_ = 0;
};

}  // namespace

void write_scripts(Random& random, Scenario& scenario) {
  ScriptWriter writer(random, scenario);
  for (Task& task : scenario.tasks) writer.write(task);
}

}  // namespace hetstage::simulation
