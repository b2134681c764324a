#include "server/routes/route_start.hpp"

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

void describe_log(VariableHistory& history, const ClientId& client, routing::LogStart& log) {
  Variable& variable = history.variable;
  for (const routing::StagedPut& put : history.writers[{client.task, client.rank}].puts) {
    if (variable.find(put.step)) log.puts.push_back(put);
  }
  const Writers::Cursor& cursor = variable.writers.find(client)->cursor;
  const StepState* state = variable.find(cursor.position);
  const bool has_ended_step =
      !history.is_transactional && cursor.made > 0 && (!state || state->complete);
  log.floor = std::max<Step>(cursor.position + has_ended_step, 0);
}

bool describe_variable(Route& route, std::size_t index) {
  VariableHistory& history = *route.variables[index];
  Variable& variable = history.variable;
  for (const auto& [step, state] : variable.steps) {
    if (state.open_gets > 0 || state.publishing > 0 || state.given_parts) return false;
    route.counted[index].steps += state.complete;
    route.counted[index].bytes += state.covered * state.type.size_bytes;
  }
  // No put through the route may be into a step that a reader has been given.
  Step fixed = std::max(
      {variable.newest_complete(), variable.passed_idle_ranks - 1, variable.presumed_absent - 1});
  Step floor = after_all_steps;
  for (Route::Host& host : route.hosts) {
    routing::VariableShare& share = host.share.variables[index];
    share.newest_complete = variable.newest_complete();
    for (routing::LogStart& log : share.logs) {
      describe_log(history, host.share.roles[log.role].client, log);
      if (log.floor > route::max_step) return false;
      floor = std::min(floor, log.floor);
    }
    for (routing::CursorStart& cursor : share.queues | std::views::join) {
      const ClientId& client = host.share.roles[cursor.role].client;
      const Reader& reader = *variable.reader(client.task);
      const auto position = position_of(variable, reader, client.rank);
      if (!position) return false;
      cursor.state = {position->value(), reader.released(client.rank)};
      fixed = std::max(fixed, cursor.state.released);
    }
  }
  return floor > fixed && variable.empty_steps.lost.empty();
}

/// Whether the rank's `stage.step` blocks may close the variable late, when the route is revoked.
bool can_close_late(const Variable& variable) {
  const auto is_settled = [](const StepState& state) {
    return state.complete && state.open_puts == 0;
  };
  return variable.writers.has_one_task() &&
         std::ranges::all_of(variable.steps | std::views::values, is_settled);
}

/// Whether all that the rank's blocks do beside the route can wait until that is revoked.
bool covers_blocks(const Route& route, const routing::RankRole& role, const FlowState& flow) {
  const ClientId& client = role.client;
  const auto is_routed = [&](std::uint64_t id) {
    return std::ranges::any_of(route.variables,
                               [&](const auto* history) { return history->variable.id == id; });
  };
  for (const auto& [key, transaction] :
       std::ranges::subrange(flow.transactions.lower_bound({client.task, client.rank, 0}),
                             flow.transactions.lower_bound({client.task, client.rank + 1, 0}))) {
    if (transaction.state.id != role.transaction || transaction.puts_under_way > 0 ||
        !std::ranges::all_of(transaction.puts | std::views::values, is_routed,
                             &Transaction::Put::variable)) {
      return false;
    }
  }
  return !role.plan.closes_all || std::ranges::all_of(flow.task_table.find(client.task)->roles,
                                                      [&](const Variable* variable) {
                                                        return !variable->writers.find(client) ||
                                                               is_routed(variable->id) ||
                                                               can_close_late(*variable);
                                                      });
}

/// Notes how far the rank has closed its steps, and which one it has open.
bool describe_transactions(const Route& route, const routing::RouteShare& share,
                           routing::RankRole& role, const FlowState& flow) {
  const ClientId& client = role.client;
  role.closed_step = route::max_step;
  for (const wire::RoutePart& part : role.plan.parts) {
    VariableHistory& history = *route.variables[part.variable];
    const Step floor = share.variables[part.variable].logs[part.index].floor;
    role.closed_step =
        std::min(role.closed_step, history.is_transactional ? floor - 1 : before_all_steps);
    const WriterHistory& writer = history.writers[{client.task, client.rank}];
    if (!flow.transactions.contains({client.task, client.rank, writer.transaction})) continue;
    if (role.transaction != 0 && role.transaction != writer.transaction) return false;
    std::tie(role.transaction, role.transaction_step) = std::tie(writer.transaction, writer.step);
  }
  return covers_blocks(route, role, flow);
}

}  // namespace

bool describe_start(Route& route, const FlowState& flow) {
  for (std::size_t index = 0; index < route.variables.size(); ++index) {
    if (!describe_variable(route, index)) return false;
  }
  for (Route::Host& host : route.hosts) {
    for (routing::RankRole& role : host.share.roles) {
      if (role.plan.writes && !describe_transactions(route, host.share, role, flow)) return false;
    }
  }
  return true;
}

}  // namespace hetstage::server
