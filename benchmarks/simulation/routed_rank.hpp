#pragma once

#include <deque>

#include "route/log_reader.hpp"
#include "route/log_writer.hpp"

namespace hetstage::simulation {

/// An arena, and its plan. One server's ranks share them here, or they would not fit one process.
struct SharedArena {
  SharedArena(const wire::RoutePlan& its_plan, const Descriptor& file)
      : plan(its_plan), arena(file, plan, true) {}

  const wire::RoutePlan plan;
  const route::Arena arena;
};

/// One rank's real logs or cursors, in the order of the route's variables.
struct RoutedRank {
  RoutedRank(const SharedArena& its_arena, const wire::RouteRole& role) : shared(its_arena) {
    for (const wire::RoutePart& part : role.parts) {
      const wire::VariableRoute& variable = shared.plan.variables.at(part.variable);
      role.writes ? void(writers.emplace_back(shared.arena, variable, part))
                  : followed.push_back(&readers.emplace_back(shared.arena, variable, part));
    }
  }

  const SharedArena& shared;
  std::deque<route::LogWriter> writers;
  std::deque<route::LogReader> readers;
  std::vector<route::LogReader*> followed;
};

}  // namespace hetstage::simulation
