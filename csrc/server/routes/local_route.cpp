#include "server/routes/local_route.hpp"

#include <sys/resource.h>

#include "route/log_writer.hpp"

namespace hetstage::server {

LogTotals totals_before(const route::Log& log, std::int64_t first, std::int64_t count) {
  if (count <= 0) return {};
  const auto index = std::min(first, count - 1);
  const route::Entry entry = log.entry(index);
  if (!log.is_intact(entry, index)) return {};
  const bool is_included = index < first;
  return {entry.steps_before + is_included, entry.bytes_before + is_included * entry.size_bytes};
}

std::int64_t room_for_route(MemoryBudget& memory) {
  constexpr std::int64_t memory_per_route_byte = 4;  // Of all routes together.
  return std::min(memory.stats().memory_bytes / memory_per_route_byte - memory.route_bytes(),
                  -memory.shortfall(0) / 2);
}

std::size_t max_routes() {
  rlimit limit{};
  checked(::getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  return std::min<rlim_t>(limit.rlim_max / 16, 1024);
}

LocalRoute::LocalRoute(routing::RouteShare share)
    : RouteShare(std::move(share)),
      file(route::Arena::create(plan)),
      arena(file, plan, true),
      staged_entries(variables.size()) {
  for (const routing::RankRole& role : roles) {
    tenants.push_back({route::CallLog(arena, role.plan.call_log, variables.size())});
  }
}

bool LocalRoute::fill(const BlockStore& store) {
  const auto close_steps = [&](bool are_open) {
    return std::ranges::all_of(roles, [&](const routing::RankRole& role) {
      return !role.plan.writes ||
             arena.at<route::Watermark>(role.closed).advance(are_open ? -1 : role.closed_step);
    });
  };
  if (!close_steps(true)) return false;
  for (std::size_t variable = 0; variable < variables.size(); ++variable) {
    wire::VariableRoute unqueued = plan.variables[variable];
    for (auto& queue : unqueued.queues) queue.reader.queue = max_extent;
    for (std::size_t index = 0; index < variables[variable].logs.size(); ++index) {
      if (!fill_log(variable, index, unqueued, store)) return false;
    }
    for (const routing::CursorStart& start : variables[variable].queues | std::views::join) {
      if (!set_cursor(variable, start)) return false;
    }
  }
  return close_steps(false);
}

bool LocalRoute::fill_log(std::size_t variable, std::size_t index,
                          const wire::VariableRoute& unqueued, const BlockStore& store) {
  auto& [role, floor, puts] = variables[variable].logs[index];
  route::LogWriter writer(arena, unqueued, {.index = static_cast<std::uint32_t>(index)});
  for (const auto& [id, step, shape, box, attrs] : std::exchange(puts, {})) {
    const BlockPtr block = store.find(id);
    if (!box.empty() && (!block || !block->space || block->space->on_disk())) return false;
    const wire::Put put{{unqueued.name, step, unqueued.type, shape},
                        box,
                        block ? block->layout.arrangement.order : c_order(box.ndim()),
                        attrs};
    if (!writer.reserve(put, unqueued.transactional).is_done() || !writer.place()) return false;
    if (block) std::memcpy(writer.place(), block->space->extent.data(), writer.size_bytes());
    if (!writer.publish(put, 0)) return false;
  }
  staged_entries[variable].push_back(writer.log().head().load().value());
  return writer.has_put_through(floor - 1) && writer.log().floor().advance(floor);
}

bool LocalRoute::set_cursor(std::size_t variable, const routing::CursorStart& start) {
  const auto [position, released] = start.state;
  auto& first_entries =
      std::ranges::find(roles[start.role].plan.parts, variable, &wire::RoutePart::variable)
          ->first_entries;
  for (const auto count : staged_entries[variable]) {
    first_entries.push_back(log(variable, first_entries.size()).first_after(released, count));
  }
  if (const wire::VariableRoute& route = plan.variables[variable]; route.pattern) {
    first_entries.push_back(route.pattern->count_through(released) *
                            route.logs.back().puts_per_step);
  }
  return cursor(start.offset).position.advance(position) &&
         cursor(start.offset).released.advance(released);
}

}  // namespace hetstage::server
