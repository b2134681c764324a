#pragma once

// What the programs have done to files, and what they have been given.

#include <list>

#include "../history.hpp"

namespace hetstage::simulation::files {

struct Dataset {
  wire::StepName part;
  Value value = 0;  ///< Of all its elements.
};

/// What one flush adds: a log of its own, and new elements for the dataset `state`.
struct Flush {
  int round = 0;
  Dataset log, state;
};

/// From a create or a change to its close.
struct Write {
  wire::WriteId id = 0;
  Actor actor;
  int round = 0;  ///< The last that has gone into it.
  wire::StepName version;
  std::vector<Dataset> datasets;  ///< Also those of the file that it has changed.
  std::size_t flushed = 0;        ///< How many of these a flush has acknowledged.
  std::vector<Flush> flushes;
  bool is_closing = false;  ///< Its close has begun,
  bool is_closed = false;   ///< and has returned.
};

struct Open {
  Actor actor;
  int writer = 0;  ///< The rank whose file it asks for,
  int round = 0;   ///< and the round, if its name tells.
  const Write* given = nullptr;
  std::optional<wire::Failure> failure;
};

struct FileHistory {
  std::map<wire::WriteId, Write> writes;
  std::list<Open> opens;  ///< In the order of their answers.
  /// The rounds whose `state` each follower has got. -1 for a step that was gone.
  std::map<std::array<int, 3>, std::vector<int>> followed;  ///< By task, attempt and rank.
  wire::FileUpdates review;                                 ///< When all tasks have ended.
};

}  // namespace hetstage::simulation::files
