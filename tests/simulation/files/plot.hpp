#pragma once

// A history about staged files: one task writes them in one of the ways that programs do, and
// others open them by name.

#include "../scenario.hpp"

namespace hetstage::simulation::files {

struct Plot {
  /// What each rank of the writer does in each round.
  enum class Style {
    series,   ///< Creates a file with a new name.
    rewrite,  ///< Creates its one name anew.
    append,   ///< Opens its one file to add a dataset.
    rename,   ///< Creates a file under a temporary name, and moves it to a new one.
    rotate,   ///< Likewise, but moves it over its one name.
    /// Adds a dataset to its one open file, overwrites `state`, and flushes. A restart goes on from
    /// there.
    flushing,
  };
  static constexpr int writer = 0;  ///< Among the tasks. All others read.

  Scenario scenario;  ///< Its steps are the rounds.
  Style style = Style::series;

  const wire::FilePlan& plan() const { return scenario.files.front(); }
  const wire::FileReaderPlan& reader(int task) const { return plan().readers.at(task - 1); }
  int writers() const { return scenario.tasks[writer].plan.ranks; }
  int rounds() const { return scenario.steps; }
  bool has_one_name() const { return style != Style::series && style != Style::rename; }
  /// Whether the task loops over the steps of the first file's `state`, and opens nothing.
  bool follows(int task) const { return !reader(task).datasets.empty(); }
  bool renames() const { return style == Style::rename || style == Style::rotate; }
  /// Where readers find what that rank has written in that round.
  std::string name(int rank, int round) const {
    return has_one_name() ? text("out", rank, ".h5") : text("out", rank, '_', round, ".h5");
  }
};

/// The files are in `folder`.
Plot random_plot(Random& random, const std::string& folder);

}  // namespace hetstage::simulation::files
