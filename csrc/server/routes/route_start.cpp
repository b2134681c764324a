#include "server/routes/route_start.hpp"

#include "route/log_writer.hpp"

namespace hetstage::server {
namespace {

using State = route::Position::State;

/// Where the rank is, if it has taken every step before that, as a cursor implies.
std::optional<route::Position> position_of(const Variable& variable, const Reader& reader,
                                           int rank) {
  route::Position position{reader.released(rank)};
  const auto end = variable.steps.upper_bound(reader.asked(rank));
  bool has_gap = false;
  for (auto next = variable.steps.upper_bound(position.step); next != end; ++next) {
    const auto& [step, state] = *next;
    if (!reader.wants(step)) continue;
    has_gap |= !state.complete;
    if (!state.complete) continue;
    if (has_gap || !reader.has_read(rank, step) ||
        !std::ranges::binary_search(state.accounted, reader.task)) {
      return std::nullopt;
    }
    position.step = step;
  }
  const auto current = reader.current(rank);
  if (position.step > route::max_step || current.value_or(position.step) != position.step ||
      reader.passed(rank) > position.step) {
    return std::nullopt;
  }
  position.state = current                                ? State::offered
                   : reader.passed(rank) == position.step ? State::passed
                                                          : State::got;
  return position;
}

class RouteStart {
 public:
  RouteStart(Route& route, std::size_t index, const BlockStore& store)
      : route_(route),
        index_(index),
        plan_(route.plan.variables[index]),
        members_(route.variables[index]),
        start_(route.starts[index]),
        variable_(members_.history->variable),
        store_(store) {}

  bool run() {
    for (const auto& [step, state] : variable_.steps) {
      if (state.open_gets > 0 || state.publishing > 0 || state.given_parts) return false;
      start_.counted.steps += state.complete;
      start_.counted.bytes += state.covered * state.type.size_bytes;
    }
    for (std::size_t log = 0; log < plan_.logs.size(); ++log) {
      if (!fill_log(log)) return false;
    }
    for (std::size_t queue = 0; queue < plan_.queues.size(); ++queue) {
      if (!set_cursors(queue)) return false;
    }
    // No put through the route can then be into a step that a reader has been given.
    const Step fixed = std::max({variable_.newest_complete(), released_,
                                 variable_.passed_idle_ranks - 1, variable_.presumed_absent - 1});
    return std::ranges::min(start_.floors) > fixed && variable_.empty_steps.lost.empty();
  }

 private:
  bool fill_log(std::size_t index) {
    const ClientId& client = route_.roles[members_.writers[index]].client;
    const route::Log log = route_.log(index_, index);
    wire::VariableRoute unqueued = plan_;
    for (auto& queue : unqueued.queues) queue.reader.queue = max_extent;
    route::LogWriter writer(route_.arena, unqueued, {.index = static_cast<std::uint32_t>(index)});
    for (const auto& [key, id, put] : members_.history->writers[{client.task, client.rank}].puts) {
      if (!variable_.find(put.header.step)) continue;
      if (!writer.reserve(put, plan_.transactional).is_done() || !writer.place()) return false;
      if (writer.size_bytes() > 0) {
        const BlockPtr block = store_.find(id);
        if (!block || !block->space || block->space->on_disk()) return false;
        std::memcpy(writer.place(), block->space->extent.data(), writer.size_bytes());
      }
      if (!writer.publish(put, 0)) return false;
    }
    start_.entries.push_back(log.head().load().value());

    const Writers::Cursor& cursor = variable_.writers.find(client)->cursor;
    const StepState* state = variable_.find(cursor.position);
    const bool has_ended_step =
        !plan_.transactional && cursor.made > 0 && (!state || state->complete);
    const Step floor = std::max<Step>(cursor.position + has_ended_step, 0);
    start_.floors.push_back(floor);
    return floor <= route::max_step && log.floor().advance(floor);
  }

  bool set_cursors(std::size_t queue) {
    const Reader& reader = *variable_.reader(plan_.queues[queue].reader.task);
    auto& positions = start_.positions.emplace_back();
    for (const std::size_t role_index : members_.readers[queue]) {
      Route::Role& role = route_.roles[role_index];
      const auto position = position_of(variable_, reader, role.client.rank);
      if (!position) return false;
      const Step released = reader.released(role.client.rank);
      released_ = std::max(released_, released);
      wire::RoutePart& part =
          *std::ranges::find(role.plan.parts, index_, &wire::RoutePart::variable);
      for (std::size_t log = 0; log < plan_.logs.size(); ++log) {
        part.first_entries.push_back(
            route_.log(index_, log).first_after(released, start_.entries[log]));
      }
      route::Cursor& cursor = route_.cursor(part.cursor);
      if (!cursor.position.advance(position->value()) || !cursor.released.advance(released))
        return false;
      positions.push_back(*position);
    }
    return true;
  }

  Route& route_;
  const std::size_t index_;
  const wire::VariableRoute& plan_;
  const Route::Members& members_;
  Route::Start& start_;
  Variable& variable_;
  const BlockStore& store_;
  Step released_ = before_all_steps;  ///< By any rank.
};

/// Whether the rank's `stage.step` blocks may close the variable late, when the route is revoked.
bool can_close_late(const Variable& variable) {
  const auto is_settled = [](const StepState& state) {
    return state.complete && state.open_puts == 0;
  };
  return variable.writers.has_one_task() &&
         std::ranges::all_of(variable.steps | std::views::values, is_settled);
}

/// Whether all that the rank's blocks do beside the route can wait until that is revoked.
bool covers_blocks(const Route& route, std::size_t index, const FlowState& flow) {
  const ClientId& client = route.roles[index].client;
  const auto is_routed = [&](std::uint64_t id) {
    return std::ranges::any_of(
        route.variables, [&](const auto& members) { return members.history->variable.id == id; });
  };
  for (const auto& [key, transaction] : flow.transactions) {
    if (transaction.state.task != client.task || transaction.state.rank != client.rank) continue;
    if (transaction.state.id != route.tenants[index].transaction ||
        transaction.puts_under_way > 0 ||
        !std::ranges::all_of(transaction.puts | std::views::values, is_routed,
                             &Transaction::Put::variable)) {
      return false;
    }
  }
  return !route.roles[index].plan.closes_all ||
         std::ranges::all_of(flow.task_table.find(client.task)->roles,
                             [&](const Variable* variable) {
                               return !variable->writers.find(client) || is_routed(variable->id) ||
                                      can_close_late(*variable);
                             });
}

/// Notes how far the rank has closed its steps, and which one it has open.
bool start_transactions(Route& route, std::size_t index, const FlowState& flow) {
  const auto& [client, plan, closed] = route.roles[index];
  Route::Tenant& tenant = route.tenants[index];
  tenant.closed = route::max_step;
  for (const wire::RoutePart& part : plan.parts) {
    VariableHistory& history = *route.variables[part.variable].history;
    const Step floor = route.starts[part.variable].floors[part.index];
    tenant.closed =
        std::min(tenant.closed, history.is_transactional ? floor - 1 : before_all_steps);
    const WriterHistory& writer = history.writers[{client.task, client.rank}];
    if (!flow.transactions.contains({client.task, client.rank, writer.transaction})) continue;
    if (tenant.transaction != 0 && tenant.transaction != writer.transaction) return false;
    std::tie(tenant.transaction, tenant.transaction_step) =
        std::tie(writer.transaction, writer.step);
  }
  return covers_blocks(route, index, flow) &&
         route.arena.at<route::Watermark>(closed).advance(tenant.closed);
}

}  // namespace

bool start_route(Route& route, const FlowState& flow, const BlockStore& store) {
  for (const Route::Role& role : route.roles) {
    if (role.plan.writes &&
        !route.arena.at<route::Watermark>(role.closed).advance(before_all_steps))
      return false;
  }
  for (std::size_t index = 0; index < route.variables.size(); ++index) {
    if (!RouteStart(route, index, store).run()) return false;
  }
  for (std::size_t index = 0; index < route.roles.size(); ++index) {
    if (route.roles[index].plan.writes && !start_transactions(route, index, flow)) return false;
  }
  return true;
}

}  // namespace hetstage::server
