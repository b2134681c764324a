#pragma once

// What the programs have seen. It is all that the model is told.

#include <deque>
#include <limits>
#include <set>

#include "scenario.hpp"

namespace hetstage::simulation {

/// Numbers the beginnings and ends of calls, in the order in which they happen.
using Tick = std::int64_t;
inline constexpr Tick never = std::numeric_limits<Tick>::max();

/// One process.
struct Actor {
  int task = 0;
  int rank = 0;
  int iteration = 0;
  int attempt = 0;
  bool operator==(const Actor&) const = default;
};

struct Record {
  Actor actor;
  Call call;
  Tick begin = 0;
  Tick end = never;  ///< Stays so if its process is killed first.
  Time begin_time = 0;
  Time end_time = 0;
  bool timed = false;
  bool routed = false;
  bool resent = false;  ///< A service that has crashed may have acted on it too.

  std::optional<wire::Failure> failure;
  std::optional<Step> offered;
  Dims shape;                 ///< Of what a get gives, whose box is cut to the array.
  std::vector<Value> values;  ///< In C order; none if the process has died before it read them.
  std::vector<std::string> attrs;
  const Record* end_step = nullptr;  ///< Of a put's transaction, if that has been sent.

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&call);
  }
  bool succeeded() const { return end != never && !failure; }
  bool failed_with(ErrorCode code) const { return failure && failure->code == code; }
};

struct History {
  std::deque<Record> records;     ///< In the order of their beginnings.
  std::set<int> failed_tasks;     ///< For good.
  std::set<int> tolerated_tasks;  ///< They have failed for good too, and the run has gone on.
  std::map<int, int> attempts;    ///< The last of each task.
  bool has_crashed = false;
  bool hangs = false;   ///< Nothing is left to happen, and some task has not ended.
  wire::Status status;  ///< When all tasks have ended.
  Tick last_tick = 0;
};

}  // namespace hetstage::simulation
