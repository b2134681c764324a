#include "server/routes/router.hpp"

#include <sys/resource.h>

#include "server/core/dispatch.hpp"
#include "server/routes/route_layout.hpp"
#include "server/routes/route_reports.hpp"
#include "server/routes/route_start.hpp"

namespace hetstage::server {
namespace {

/// All routes together take no more of `memory`.
constexpr std::int64_t memory_per_route_byte = 4;
/// A route has paid if it has lasted so many times as long as it took to earn it.
constexpr std::int64_t paying_factor = 8;
/// A group is looked at after so many steps.
constexpr std::int64_t review_steps = 4;
constexpr std::int64_t max_backoff = 1 << 12;

/// Each takes a descriptor, and clients must not run short of those.
std::size_t max_routes() {
  rlimit limit{};
  checked(::getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  return std::min<rlim_t>(limit.rlim_max / 16, 1024);
}

void back_off(VariableGroup& group) { group.backoff = std::min(2 * group.backoff, max_backoff); }

/// Of a variable that is not on the route: whether its `stage.step` blocks close steps of it, which
/// flow control learns only when the route is revoked.
bool closes_late(const RouteLayout& route, const Variable& variable) {
  return std::ranges::any_of(route.roles, [&](const RouteLayout::Role& role) {
    return role.plan.closes_all && variable.writers.knows(role.client.task);
  });
}

}  // namespace

// A persistent service would have to recover the logs, and a group of servers to revoke in concert.
Router::Router(const StoreContext& context, FlowState& flow, const BlockStore& store,
               Tracers& tracers, Server& server)
    : is_enabled_(context.config.group.size == 1 && !context.config.is_persistent()),
      puts_to_earn_route_(context.config.puts_to_earn_route),
      mail_(context.mail),
      memory_(context.memory),
      flow_(flow),
      store_(store),
      tracers_(tracers),
      server_(server) {}

template <class Condition>
void Router::revoke_if(const Condition& condition) {
  for (Route& route : routes_) {
    if (route.group && condition(route)) revoke(route);
  }
}

bool Router::intercept(RequestKey key, const ClientId& client, const wire::Request& request) {
  if (const auto* report = std::get_if<wire::RouteWait>(&request)) {
    for (Route& route : routes_) {
      if (route.group && route.plan.id == report->route) waits_.add(key, client, route, *report);
    }
    return must_check_waits_ = true;
  }
  if (!is_enabled_) return false;
  if (std::holds_alternative<wire::EndRequest>(request)) waits_.remove(key);

  const RouteCall& call = history_.classify(key, client, request);
  for (const VariableHistory* history : call.variables) {
    Route* route = history->group->route;
    if (!route || !(history->is_routed || call.writes || call.variables.size() > 1)) continue;
    if (call.is_steady && hand_over(*route, key, client, call.writes)) return true;
    revoke(*route);
  }
  if (!routes_.empty()) revoke_for(client, request, call);
  const auto* goodbye = std::get_if<wire::Goodbye>(&request);
  if (call.writes || (goodbye && goodbye->failure.empty())) {
    if (const auto failure = failures_.extract(key.session)) {
      mail_.runtime.reply(key, wire::Failure{ErrorCode::workflow, failure.mapped().message});
      return true;
    }
  }
  steadier_ = history_.note(client, request);
  last_request_ = key;
  return false;
}

void Router::revoke_for(const ClientId& client, const wire::Request& request,
                        const RouteCall& call) {
  const auto visit = [&]<class Body>(const Body& body) {
    if constexpr (is_one_of<Body, wire::TaskStarted, wire::TaskPaused, wire::RankEnded>) {
      revoke_if([&](const Route& route) { return route.has_task(body.task); });
    } else if constexpr (is_one_of<Body, wire::Goodbye>) {
      revoke_if([&](const Route& route) { return route.has_task(client.task); });
    } else if constexpr (is_one_of<Body, wire::List>) {
      revoke_if([](const Route&) { return true; });
    } else if constexpr (is_one_of<Body, wire::GetStatus>) {
      revoke_if([&](const Route&) { return body.details || body.steps_of; });
      collect_calls();
      must_check_waits_ = true;
    } else if constexpr (is_one_of<Body, wire::Get, wire::Describe>) {
      // It would wait for a step that a route may close empty.
      const auto found = flow_.catalog.variables.find({body.name, {}});
      if (found == flow_.catalog.variables.end() || found->second.find(body.step)) return;
      revoke_if([&](const Route& route) { return closes_late(route, found->second); });
    } else if constexpr (is_one_of<Body, wire::Put, wire::EndStep>) {
      // The route's `stage.step` blocks are now to close something that is not on it.
      const Variable* undeclared = nullptr;
      if constexpr (is_one_of<Body, wire::Put>) {
        if (!call.variables.empty()) return;
        const auto found = flow_.catalog.variables.find({body.header.name, {}});
        if (found != flow_.catalog.variables.end()) undeclared = &found->second;
      }
      const auto closes_it = [&](const Route::Role& role) {
        const std::string& task = role.client.task;
        return role.plan.closes_all &&
               (task == client.task || (undeclared && undeclared->writers.knows(task)));
      };
      revoke_if([&](const Route& route) { return std::ranges::any_of(route.roles, closes_it); });
    }
  };
  std::visit(visit, request);
}

void Router::on_leave(SessionId session, const ClientId& client) {
  revoke_if([&](const Route& route) { return route.has_task(client.task); });
  for (Route& route : routes_) {
    for (Route::Tenant& tenant : route.tenants) {
      if (tenant.session == session) tenant.calls.close();
    }
  }
  collect_calls();
  failures_.erase(session);
}

void Router::review() {
  const auto key = std::exchange(last_request_, std::nullopt);
  must_check_waits_ |=
      key && !waits_.empty() &&
      (flow_.puts.contains(*key) || flow_.reads.contains(*key) || flow_.file_calls.contains(*key));
  if (std::exchange(must_check_waits_, false)) {
    while (Route* route = waits_.empty() ? nullptr : waits_.find_cycle()) revoke(*route);
  }
  VariableGroup* group = std::exchange(steadier_, nullptr);
  if (group && group->steady_steps % (review_steps * group->backoff) == 0 &&
      group->steady_steps >= group->backoff * steps_to_earn_route(*group, puts_to_earn_route_)) {
    begin(*group);
  }
  if (!memory_.needs_route_memory) return;
  revoke_if([](const Route&) { return true; });
  memory_.needs_route_memory = false;
  server_.drain();
}

bool Router::hand_over(Route& route, RequestKey key, const ClientId& client, bool writes) {
  const auto index = route.find_role(client, writes);
  if (!index || route.tenants[*index].session) return false;
  Route::Role& role = route.roles[*index];
  // Flow control refuses a second process that follows the rank's steps.
  const auto is_followed_elsewhere = [&](const wire::RoutePart& part) {
    Variable& variable = route.variables[part.variable].history->variable;
    const Reader::Loop& loop = variable.reader(client.task)->loop(client.rank);
    return loop.after >= 0 && loop.pid != client.pid;
  };
  if (!writes && std::ranges::any_of(role.plan.parts, is_followed_elsewhere)) return false;
  role.client = client;
  route.tenants[*index].session = key.session;
  mail_.runtime.reply(key, wire::Reroute{route.plan, role.plan});
  return true;
}

auto Router::open_requests(const RouteLayout& layout) const
    -> std::optional<std::vector<std::pair<RequestKey, bool>>> {
  std::set<const Variable*> variables;
  for (const auto& members : layout.variables) variables.insert(&members.history->variable);
  const auto is_member = [&](const Variable* variable) { return variables.contains(variable); };
  std::vector<std::pair<RequestKey, bool>> requests;
  for (const auto& [key, put] : flow_.puts) {
    if (!is_member(put.variable)) continue;
    if (!put.wait_mode.may_reroute || put.expected || put.expired ||
        put.state == OpenPut::State::out_of_space) {
      return std::nullopt;
    }
    requests.emplace_back(key, true);
  }
  for (const auto& [key, read] : flow_.reads) {
    if (!is_member(read.variable) && std::ranges::none_of(read.streams(), is_member)) {
      if (!read.is_steps() && closes_late(layout, *read.variable)) return std::nullopt;
      continue;
    }
    if (!read.wait_mode.may_reroute || !read.waiting || read.expired || read.client.outside)
      return std::nullopt;
    requests.emplace_back(key, false);
  }
  std::ranges::sort(requests);
  return requests;
}

void Router::begin(VariableGroup& group) {
  if (routes_.size() >= max_routes()) return;
  const auto max_bytes =
      std::min(memory_.stats().memory_bytes / memory_per_route_byte - memory_.route_bytes(),
               -memory_.shortfall(0) / 2);
  auto layout = lay_out_route(group, flow_, max_bytes);
  const auto requests = layout ? open_requests(*layout) : std::nullopt;
  if (!requests) return;
  layout->plan.id = ++last_id_;
  layout->plan.host = mail_.group.hosts.at(0);
  group.steady_steps = 0;
  try {
    routes_.emplace_back(std::move(*layout), group);
  } catch (
      const std::system_error&) {  // With no memory or descriptor to spare, the server goes on.
    return back_off(group);
  }
  Route& route = routes_.back();

  std::vector<ClientId> clients;
  for (const auto& [key, writes] : *requests) {
    clients.push_back(writes ? flow_.puts.at(key).client : flow_.reads.at(key).client);
  }
  for (const auto& [key, writes] : *requests) server_.withdraw(key);
  server_.drain();
  const bool has_started = start_route(route, flow_, store_);
  for (std::size_t index = 0; index < clients.size(); ++index) {
    const auto [key, writes] = (*requests)[index];
    if (!has_started || !hand_over(route, key, clients[index], writes))
      mail_.runtime.reply(key, wire::Reroute{});
  }
  if (!has_started) {
    routes_.pop_back();
    return back_off(group);
  }
  group.route = &route;
  for (const auto& members : route.variables) members.history->is_routed = true;
  control_bytes_ += route.plan.data_offset;
  memory_.add_route_bytes(route.data_bytes());
  server_.drain();
}

void Router::revoke(Route& route) {
  VariableGroup& group = *std::exchange(route.group, nullptr);
  group.route = nullptr;
  for (const auto& members : route.variables) members.history->is_routed = false;
  waits_.remove(route);
  // The blocks that are made again take the place of the arena, so waiting puts get only the rest.
  memory_.add_route_bytes(-route.data_bytes());
  memory_.is_replaying = true;
  auto [steps, failures] = replay_route(route, flow_, server_);
  route.arena.discard_elements();
  memory_.is_replaying = false;
  failures_.merge(failures);

  const bool has_paid = steps >= paying_factor * steps_to_earn_route(group, puts_to_earn_route_);
  has_paid ? void(group.backoff = 1) : back_off(group);
  group.steady_steps = 0;
  server_.drain();
}

void Router::collect_calls() {
  routes_.remove_if([&](Route& route) {
    if (trace_calls(route, tracers_) || route.group) return false;
    control_bytes_ -= route.plan.data_offset;
    return true;
  });
}

void Router::handle(CollectStats& report) {
  for (const Route& route : routes_) {
    if (route.group) add_to_status(route, report.status);
  }
  if (!waits_.empty()) waits_.add_to(report.status);
}

int Router::arena_fd(std::uint64_t id) const {
  return std::ranges::find(routes_, id, [](const Route& route) { return route.plan.id; })
      ->file.get();
}

}  // namespace hetstage::server
