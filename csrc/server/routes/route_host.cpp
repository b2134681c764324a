#include "server/routes/route_host.hpp"

#include "server/routes/log_replay.hpp"
#include "server/routes/route_relay.hpp"
#include "server/routes/route_reports.hpp"
#include "server/routes/route_waits.hpp"

namespace hetstage::server {
namespace {

constexpr std::int64_t max_routed_attrs_bytes = 4 << 10;

}  // namespace

struct RouteHost::Hosted : LocalRoute {
  using LocalRoute::LocalRoute;

  std::int64_t data_bytes() const { return plan.size_bytes - plan.data_offset; }
  bool is_live() const { return !replay && !is_closed; }

  LocalWaits waits{*this};
  std::optional<RouteRelay> relay;
  std::vector<routing::HandOver> early_readers;  ///< They wait for the mirrors.
  bool is_unwanted = false;
  std::optional<LogReplay> replay;
  bool is_closed = false;
};

/// Handles one message about one route.
struct RouteHost::Receiver {
  RouteHost& host;
  NodeId from;
  std::uint64_t id;

  Hosted& route() const { return *host.routes_.at(id); }

  void operator()(routing::RouteShare& share) const {
    const bool has_room =
        host.routes_.size() < max_routes() && share.plan.size_bytes <= room_for_route(host.memory_);
    routing::tell_router(host.mail_, id, routing::Built{has_room && build(std::move(share))});
  }

  bool build(routing::RouteShare share) const {
    std::unique_ptr<Hosted> route;
    try {
      route = std::make_unique<Hosted>(std::move(share));
    } catch (const std::system_error&) {
      return false;  // With no memory or descriptor to spare, the stream goes on without.
    }
    if (route->hub) route->relay.emplace(*route, host.mail_, host.memory_.stats());
    if (!route->fill(host.store_) || (route->relay && !route->relay->has_staged_steps()))
      return false;
    host.control_bytes_ += route->plan.data_offset;
    host.memory_.add_route_bytes(route->data_bytes());
    host.routes_[id] = std::move(route);
    return true;
  }

  void operator()(routing::Open) const { host.follow(route()); }

  void operator()(const routing::HandOver& message) const {
    Hosted* route = message.role ? &this->route() : nullptr;
    const bool is_early = route && route->relay && !route->roles.at(*message.role).plan.writes &&
                          !route->relay->is_ready();
    is_early ? route->early_readers.push_back(message) : host.reroute(message, route);
  }

  // These three may come from another server after the freeze.
  void operator()(const routing::MarksReported& report) const { relay(report); }
  void operator()(const routing::MarksAgreed& agreed) const { relay(agreed); }
  void operator()(const routing::StepsSent& steps) const { relay(from, steps); }

  void relay(const auto&... message) const {
    Hosted* route = host.find_live(id);
    if (!route) return;
    route->relay.value().receive(message...);
    if (route->early_readers.empty() || !route->relay->is_ready()) return;
    for (const auto& early : std::exchange(route->early_readers, {})) host.reroute(early, route);
  }

  void operator()(routing::Freeze) const {
    routing::tell_router(host.mail_, id, route().replay.emplace(route()).freeze());
    route().relay.reset();
    for (const auto& early : std::exchange(route().early_readers, {})) host.reroute(early, nullptr);
    // The blocks that are made again take the place of the arena, so waiting puts get only the
    // rest.
    host.memory_.add_route_bytes(-route().data_bytes());
    host.memory_.is_replaying = true;
  }

  void operator()(const routing::Tally& tally) const {
    routing::tell_router(host.mail_, id, route().replay.value().tally(tally));
  }

  void operator()(routing::Replay) const { host.replaying_ = &route(); }

  void operator()(routing::Close) const {
    if (!host.routes_.contains(id)) return;  // It is this server that could not build it.
    if (!route().replay) host.memory_.add_route_bytes(-route().data_bytes());
    host.memory_.is_replaying = false;
    route().replay.reset();
    route().arena.discard_elements();
    route().is_closed = true;
    host.collect_calls();
  }
};

RouteHost::RouteHost(const StoreContext& context, const BlockStore& store, Tracers& tracers,
                     Gateway& gateway)
    : mail_(context.mail),
      memory_(context.memory),
      store_(store),
      tracers_(tracers),
      gateway_(gateway) {}

RouteHost::~RouteHost() = default;

bool RouteHost::intercept(RequestKey key, const ClientId& client, wire::Request& request) {
  if (const auto* signal = std::get_if<wire::RouteSignal>(&request)) {
    if (Hosted* route = find_live(signal->route)) follow(*route);
    return true;
  }
  if (const auto* report = std::get_if<wire::RouteWait>(&request)) {
    if (Hosted* route = find_live(report->route)) {
      route->waits.add(key, client, *report);
      follow(*route);  // The rank that was to signal may have been stopped.
    }
    return has_waits_ = true;
  }
  if (auto* put = std::get_if<wire::Put>(&request)) {  // Flow control sees neither.
    put->wait_mode.may_reroute &= !put->loan && std::ssize(put->attrs) <= max_routed_attrs_bytes;
  } else if (has_waits_ && std::holds_alternative<wire::EndRequest>(request)) {
    for (auto& [id, route] : routes_) route->waits.remove(key);
  }
  return false;
}

bool RouteHost::review() {
  if (replaying_ && !open_replay_) return replay_next(), true;
  if (!has_waits_ && !memory_.needs_route_memory) return false;
  has_waits_ = false;
  for (auto& [id, route] : routes_) {
    if (!route->is_live()) continue;
    if (memory_.needs_route_memory) want_revocation(*route);
    if (auto changed = route->waits.review()) routing::tell_router(mail_, id, *changed);
    has_waits_ |= !route->waits.empty();
  }
  if (!memory_.needs_route_memory || memory_.route_bytes() > 0) return !mail_.empty();
  memory_.needs_route_memory = false;
  return true;
}

void RouteHost::handle(const ToRouteHost& envelope) {
  std::string_view body = envelope.body;
  auto message = wire::decode<routing::HostMessage>(body);
  std::visit(Receiver{*this, envelope.from, envelope.route}, message);
}

void RouteHost::handle(const Barrier&) {
  collect_calls();
  for (const auto& [id, route] : routes_) {
    if (route->is_live())
      routing::tell_router(mail_, id, routing::Summary{summarize(*route), route->waits.list()});
  }
}

void RouteHost::handle(const Answer& answer) {
  if (answer.key == open_replay_) open_replay_.reset();
}

void RouteHost::handle(const Fail& fail) {
  if (fail.key != open_replay_) return;
  open_replay_.reset();
  replaying_->replay->lose(fail.failure);
}

void RouteHost::handle(const Disconnected& notice) {
  for (auto& [id, route] : routes_) {
    for (LocalRoute::Tenant& tenant : route->tenants) {
      if (tenant.session == notice.session) tenant.calls.close();
    }
  }
  collect_calls();
}

int RouteHost::arena_fd(std::uint64_t id) const { return routes_.at(id)->file.get(); }

RouteHost::Hosted* RouteHost::find_live(std::uint64_t id) const {
  const auto found = routes_.find(id);
  return found != routes_.end() && found->second->is_live() ? found->second.get() : nullptr;
}

void RouteHost::follow(Hosted& route) {
  if (route.relay && !route.is_unwanted && !route.relay->follow()) want_revocation(route);
}

void RouteHost::want_revocation(Hosted& route) {
  if (!std::exchange(route.is_unwanted, true))
    routing::tell_router(mail_, route.plan.id, routing::RevocationWanted{});
}

void RouteHost::reroute(const routing::HandOver& message, Hosted* route) {
  const auto& [key, role, client] = message;
  if (!gateway_.withdraw(key)) return;
  if (!route) return mail_.runtime.reply(key, wire::Reroute{});
  route->tenants.at(*role).session = key.session;
  route->roles[*role].client = client;
  mail_.runtime.reply(key, wire::Reroute{route->plan, route->roles[*role].plan});
}

void RouteHost::replay_next() {
  if (auto request = replaying_->replay->next()) {
    open_replay_ = {request->session, next_replay_++};
    return gateway_.replay(*open_replay_, request->client, std::move(request->body));
  }
  Hosted& route = *std::exchange(replaying_, nullptr);
  routing::tell_router(mail_, route.plan.id, route.replay->finish());
}

void RouteHost::collect_calls() {
  std::erase_if(routes_, [&](const auto& entry) {
    Hosted& route = *entry.second;
    if (trace_calls(route, tracers_) || !route.is_closed) return false;
    control_bytes_ -= route.plan.data_offset;
    return true;
  });
}

}  // namespace hetstage::server
