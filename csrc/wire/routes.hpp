#pragma once

// What a server tells the ranks of a route: where their logs and cursors are in its arena.
// csrc/route has the structures at those offsets.

#include "wire/element_type.hpp"
#include "wire/plan.hpp"

namespace hetstage::wire {

/// The puts of one writer rank to one variable.
struct LogPlan {
  std::int64_t header = 0;  ///< Its entries follow.
  std::int64_t closed = 0;  ///< The watermark of the rank's `stage.step` blocks.
  std::int64_t data = 0;
  std::int64_t slots = 0;  ///< Each holds the blocks of one step.
  std::int64_t slot_bytes = 0;
  std::int64_t puts_per_step = 0;
  /// If not 0, its steps are this far apart, so the server knows them without their entries.
  Step stride = 0;
  HETSTAGE_FIELDS(header, closed, data, slots, slot_bytes, puts_per_step, stride)
};

/// One reading task of a variable.
struct QueuePlan {
  ReaderPlan reader;
  std::vector<std::int64_t> cursors;  ///< One for each rank.
  HETSTAGE_FIELDS(reader, cursors)
};

struct VariableRoute {
  std::string name;
  ElementType type;
  std::uint8_t ndim = 0;
  bool transactional = false;  ///< It is written in `stage.step` blocks.
  std::vector<LogPlan> logs;   ///< The first has an entry in every step, and so counts the steps.
  std::vector<QueuePlan> queues;
  HETSTAGE_FIELDS(name, type, ndim, transactional, logs, queues)
};

struct RoutePlan {
  std::uint64_t id = 0;
  std::int64_t data_offset = 0;  ///< Elements and attrs lie from here on.
  std::int64_t size_bytes = 0;
  std::string host;
  std::vector<VariableRoute> variables;
  HETSTAGE_FIELDS(id, data_offset, size_bytes, host, variables)
};

/// One rank's part in one variable.
struct RoutePart {
  std::uint32_t variable = 0;
  std::uint32_t index = 0;  ///< Of a writer's log, or of a reader's queue.
  std::int64_t cursor = 0;
  std::vector<std::int64_t> first_entries;  ///< In each log, the first that a reader still needs.
  HETSTAGE_FIELDS(variable, index, cursor, first_entries)
};

/// One rank's place in a route: a grant if it writes, and a subscription if it reads.
struct RouteRole {
  bool writes = false;
  bool closes_all = false;  ///< Its `stage.step` blocks name no variables.
  std::vector<RoutePart> parts;
  std::int64_t call_log = 0;
  HETSTAGE_FIELDS(writes, closes_all, parts, call_log)
};

/// A reply in place of any other: the request has done nothing, and is to be made again. With a
/// role, that is through the route, and the arena's descriptor comes with the reply.
struct Reroute {
  RoutePlan plan;
  std::optional<RouteRole> role;
  HETSTAGE_FIELDS(plan, role)
};

/// A request with no reply, which lasts until EndRequest: the rank has waited long in a route.
struct RouteWait {
  std::uint64_t route = 0;
  std::int64_t watermark = 0;  ///< The wait is over once this has other bits.
  std::int64_t bits = 0;
  std::uint32_t variable = 0;
  std::optional<Step> step;            ///< None for the next.
  std::optional<std::uint32_t> queue;  ///< The one that holds a put back.
  HETSTAGE_FIELDS(route, watermark, bits, variable, step, queue)
};

}  // namespace hetstage::wire
