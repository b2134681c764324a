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
  // With a StepPattern:
  std::vector<Box> boxes;        ///< Of the puts of each step, in order.
  std::int64_t attrs_bytes = 0;  ///< The most that a put may have.
  HETSTAGE_FIELDS(header, closed, data, slots, slot_bytes, puts_per_step, stride, boxes,
                  attrs_bytes)
};

/// One reading task of a variable.
struct QueuePlan {
  ReaderPlan reader;
  /// One for each rank or, across servers, one that the server keeps at the slowest of all.
  std::vector<std::int64_t> cursors;
  HETSTAGE_FIELDS(reader, cursors)
};

/// What every step is like on a route across servers, where nobody sees all logs.
struct StepPattern {
  Step first = 0;
  Step stride = 1;
  Dims shape;
  bool has_empty_puts = false;  ///< Plain ones, which a step does not need to be complete.
  /// Of the whole array, if a reader on this server asks for `info`.
  std::optional<std::vector<Box>> blocks;
  std::vector<std::string> hosts;
  HETSTAGE_FIELDS(first, stride, shape, has_empty_puts, blocks, hosts)

  Step step(std::int64_t index) const { return first + index * stride; }
  /// How many of its steps there are up to this one.
  std::int64_t count_through(Step last) const {
    return last < first ? 0 : (last - first) / stride + 1;
  }
};

struct VariableRoute {
  std::string name;
  ElementType type;
  std::uint8_t ndim = 0;
  bool transactional = false;  ///< It is written in `stage.step` blocks.
  /// Those of this server's ranks. With a pattern and readers, the last is the server's own mirror.
  std::vector<LogPlan> logs;
  std::vector<QueuePlan> queues;
  std::optional<StepPattern> pattern;
  HETSTAGE_FIELDS(name, type, ndim, transactional, logs, queues, pattern)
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
  std::optional<Box> bounds;                ///< With a pattern: of what a reader gets, if anything.
  HETSTAGE_FIELDS(variable, index, cursor, first_entries, bounds)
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

/// A request with no reply: the rank has advanced a watermark that the server waits for.
struct RouteSignal {
  std::uint64_t route = 0;
  HETSTAGE_FIELDS(route)
};

}  // namespace hetstage::wire
