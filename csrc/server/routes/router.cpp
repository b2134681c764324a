#include "server/routes/router.hpp"

#include <bit>

#include "server/routes/route_layout.hpp"
#include "server/routes/route_replay.hpp"
#include "server/routes/route_reports.hpp"
#include "server/routes/route_settling.hpp"
#include "server/routes/route_start.hpp"
#include "server/routes/route_waits.hpp"

namespace hetstage::server {
namespace {

/// A route has paid if it has lasted so many times as long as it took to earn it.
constexpr std::int64_t paying_factor = 8;
/// A group is looked at after so many steps, and ever more rarely while it gets no route.
constexpr std::int64_t review_steps = 4;
constexpr std::int64_t max_backoff = 1 << 12;
/// No variable has such an id.
constexpr std::uint64_t first_settling_alarm = std::uint64_t{1} << 63;

void back_off(VariableGroup& group) { group.backoff = std::min(2 * group.backoff, max_backoff); }

bool is_due_for_review(const VariableGroup& group) {
  const std::int64_t sparse = std::bit_floor<std::uint64_t>(group.steady_steps) / 16;
  return group.steady_steps % std::max(review_steps * group.backoff, sparse) == 0;
}

}  // namespace

class Router::State {
 public:
  State(const StoreContext& context, FlowState& flow)
      : config_(context.config), mail_(context.mail), memory_(context.memory), flow_(flow) {}

  template <class Body>
  bool intercept(Body& message) {
    const bool is_resumed = std::exchange(is_resuming_, false);
    if (is_under_way(message)) return false;
    if (phase_ == Phase::idle && (is_resumed || held_.empty())) {
      const bool is_answered = examine(message);
      if (phase_ == Phase::idle) return is_answered;
    }
    if constexpr (requires { message.key; }) held_keys_.insert(message.key);
    held_.emplace(is_resumed ? held_.begin() : held_.end(), std::move(message));
    return true;
  }

  bool review() {
    if (phase_ != Phase::idle) return awaited_hosts_ == 0 && advance();
    if (Route* route = unwanted_.empty() ? find_route_on_cycle() : unwanted_.front()) {
      revoke(*route);
      return true;
    }
    while (!steadier_.empty()) {
      VariableGroup& group = *steadier_.back()->group;
      steadier_.pop_back();
      if (begin(group)) return true;
    }
    if (held_.empty()) return false;
    const auto resume = [&](auto& message) {
      if constexpr (requires { message.key; }) held_keys_.erase(held_keys_.find(message.key));
      mail_.post(std::move(message));
    };
    std::visit(resume, held_.front());
    held_.pop_front();
    return is_resuming_ = true;
  }

  void receive(const ToRouter& envelope) {
    const auto route = std::ranges::find(routes_, envelope.route, &Route::id);
    if (route == routes_.end()) return;
    const std::size_t host = route->host_of.at(envelope.from);
    const auto visit = [&]<class Body>(Body& body) {
      if constexpr (std::is_same_v<Body, routing::WaitsChanged>) {
        route->news[host].waits = std::move(body.waits);
        must_check_waits_ = true;
      } else if constexpr (std::is_same_v<Body, routing::Summary>) {
        route->news[host].summary = std::move(body);
      } else if constexpr (std::is_same_v<Body, routing::RevocationWanted>) {
        unwanted_.push_back(&*route);
      } else if constexpr (std::is_same_v<Body, routing::Built>) {
        has_failed_ |= !body.has_succeeded;
        --awaited_hosts_;
      } else {
        revocation_.value().receive(host, body);
        --awaited_hosts_;
      }
    };
    std::string_view body = envelope.body;
    auto message = wire::decode<routing::RouterMessage>(body);
    std::visit(visit, message);
  }

  void receive(const PutIndexed& message) { history_.note_stored(message); }

  void receive(const Alarm& alarm) {
    has_failed_ |= phase_ == Phase::settling && alarm.variable == settling_alarm_;
  }

  void report(wire::Status& status) const {
    for (const Route& route : routes_) {
      add_to_status(route, status);
      add_waits_to_status(route, status);
    }
  }

 private:
  enum class Phase : std::uint8_t {
    idle,
    settling,  // A start.
    withdrawing,
    building,
    freezing,  // A revocation.
    tallying,
    replaying,
  };
  using Held = std::variant<AdmitPut, LocateGet, FlowRequest, ClientLeft, RequestCancelled,
                            FileMoved, BarrierAck>;

  bool is_open(RequestKey key) const {
    return flow_.puts.contains(key) || flow_.reads.contains(key) || flow_.file_calls.contains(key);
  }

  /// Whether it belongs to a request that flow control has let in, or to a replay.
  template <class Body>
  bool is_under_way(const Body& message) const {
    if constexpr (std::is_same_v<Body, RequestCancelled>) {
      return !held_keys_.contains(message.key) || is_open(message.key);
    } else if constexpr (std::is_same_v<Body, LocateGet>) {
      return flow_.reads.contains(message.key);
    } else if constexpr (is_one_of<Body, AdmitPut, FlowRequest>) {
      return message.key.is_replay();
    } else {
      return false;
    }
  }

  /// Returns true if it has answered the request. It may begin a revocation instead.
  template <class Body>
  bool examine(const Body& message) {
    if constexpr (std::is_same_v<Body, ClientLeft>) {
      revoke_if([&](const Route& route) { return route.tasks.contains(message.client.task); });
      if (phase_ != Phase::idle) return false;
      message.failure.empty() ? report_loss(message.key) : failures_.erase(message.key.session);
    } else if constexpr (is_one_of<Body, AdmitPut, LocateGet, FlowRequest>) {
      const RouteCall& call = history_.classify(message);
      for (const VariableHistory* history : call.variables) {
        Route* route = history->group->route;
        if (!route || !(history->is_routed || call.writes || call.variables.size() > 1)) continue;
        if (call.is_steady && hand_over(*route, message.key, message.client, call.writes))
          return true;
        revoke(*route);
        return false;
      }
      if (!routes_.empty()) revoke_for(message, call);
      if (phase_ != Phase::idle) return false;
      if (call.writes && report_loss(message.key)) return true;
      if (const VariableGroup* group = history_.note(message); group && is_due_for_review(*group))
        steadier_.push_back(call.variables.front());
      if (!routes_.empty()) new_requests_.push_back(message.key);
    }
    return false;
  }

  // These revoke a route that the request concerns without naming its variables.

  void revoke_for(const LocateGet& request, const RouteCall&) {
    revoke_for_read(request.get.name, request.get.step);
  }

  void revoke_for(const AdmitPut& put, const RouteCall& call) {
    if (!call.variables.empty()) return;
    const Variable* undeclared = find_variable(put.header.name);
    // The route's `stage.step` blocks are now to close something that is not on it.
    revoke_if([&](const Route& route) {
      return route.tasks_that_close_all.contains(put.client.task) ||
             (undeclared && route.closes_late(*undeclared));
    });
  }

  void revoke_for(const FlowRequest& forwarded, const RouteCall&) {
    const auto visit = [&]<class Body>(const Body& body) {
      if constexpr (is_one_of<Body, wire::TaskStarted, wire::TaskPaused, wire::RankEnded>) {
        revoke_if([&](const Route& route) { return route.tasks.contains(body.task); });
      } else if constexpr (is_one_of<Body, wire::List>) {
        revoke_if([](const Route&) { return true; });
      } else if constexpr (is_one_of<Body, wire::GetStatus>) {
        revoke_if([&](const Route&) { return body.details || body.steps_of; });
        must_check_waits_ = true;
      } else if constexpr (is_one_of<Body, wire::EndStep>) {
        revoke_if([&](const Route& route) {
          return route.tasks_that_close_all.contains(forwarded.client.task);
        });
      } else if constexpr (is_one_of<Body, wire::Describe>) {
        revoke_for_read(body.name, body.step);
      }
    };
    std::visit(visit, forwarded.request);
  }

  /// It would wait for a step that a route may close empty.
  void revoke_for_read(const std::string& name, Step step) {
    Variable* variable = find_variable(name);
    if (!variable || variable->find(step)) return;
    revoke_if([&](const Route& route) { return route.closes_late(*variable); });
  }

  Variable* find_variable(const std::string& name) {
    const auto found = flow_.catalog.variables.find({name, {}});
    return found == flow_.catalog.variables.end() ? nullptr : &found->second;
  }

  /// Only the first. The request is examined again afterwards.
  template <class Condition>
  void revoke_if(const Condition& condition) {
    if (const auto route = std::ranges::find_if(routes_, condition); route != routes_.end())
      revoke(*route);
  }

  /// Fails the request if an earlier put of its session has been lost.
  bool report_loss(RequestKey key) {
    const auto failure = failures_.extract(key.session);
    if (failure) mail_.fail(key, ErrorCode::workflow, failure.mapped().message);
    return !failure.empty();
  }

  Route* find_route_on_cycle() {
    must_check_waits_ |= std::ranges::any_of(new_requests_, [&](auto key) { return is_open(key); });
    new_requests_.clear();
    Route* route = must_check_waits_ ? find_cycle(routes_, flow_) : nullptr;
    must_check_waits_ = route != nullptr;
    return route;
  }

  /// Returns false if the rank has no role, or has been given it already.
  bool hand_over(Route& route, RequestKey key, const ClientId& client, bool writes) {
    const auto found = route.roles.find({{client.task, client.rank}, writes});
    if (found == route.roles.end()) return false;
    const auto [host, index] = found->second;
    auto& session = route.news[host].sessions[index];
    if (session || route.hosts[host].node != key.gateway()) return false;
    routing::RankRole& role = route.hosts[host].share.roles[index];
    // Flow control refuses a second process that follows the rank's steps.
    const auto is_followed_elsewhere = [&](const wire::RoutePart& part) {
      Variable& variable = route.variables[part.variable]->variable;
      const Reader::Loop& loop = variable.reader(client.task)->loop(client.rank);
      return loop.after >= 0 && loop.pid != client.pid;
    };
    if (!writes && std::ranges::any_of(role.plan.parts, is_followed_elsewhere)) return false;
    role.client = client;
    session = key.session;
    routing::tell_host(mail_, key.gateway(), route.id, routing::HandOver{key, index, client});
    return true;
  }

  void tell_hosts(const Route& route, const routing::HostMessage& message) {
    for (const Route::Host& host : route.hosts)
      routing::tell_host(mail_, host.node, route.id, message);
  }

  void ask_hosts(const Route& route, const routing::HostMessage& message, Phase phase) {
    tell_hosts(route, message);
    awaited_hosts_ = route.hosts.size();
    phase_ = phase;
  }

  /// Takes the next step of a start or a revocation. Returns false if it must wait.
  bool advance() {
    switch (phase_) {
      case Phase::settling:
        return settle();
      case Phase::withdrawing:
        build();
        break;
      case Phase::building:
        open();
        break;
      case Phase::freezing:
        ask_hosts(revocation_->route, revocation_->choose_skipped(), Phase::tallying);
        break;
      case Phase::tallying:
        revocation_->skip_released();
        ask_hosts(revocation_->route, routing::Replay{}, Phase::replaying);
        break;
      case Phase::replaying:
        end_revocation();
        break;
      case Phase::idle:
        return false;
    }
    return true;
  }

  std::optional<RouteLayout> lay_out(const VariableGroup& group) {
    return lay_out_route(group, {flow_, history_, config_, room_for_route(memory_)});
  }

  bool begin(VariableGroup& group) {
    if (group.route || routes_.size() >= max_routes() ||
        group.steady_steps <
            group.backoff * steps_to_earn_route(group, config_.puts_to_earn_route)) {
      return false;
    }
    auto layout = lay_out(group);
    if (!layout) return false;
    RouteSettling settling(std::move(*layout), flow_);
    const auto status = settling.status();
    if (status == RouteSettling::Status::hopeless) return false;
    settling_.emplace(std::move(settling));
    // A rank may be stopped in the middle of its put.
    if (status == RouteSettling::Status::busy) mail_.post(SetAlarm{++settling_alarm_});
    starting_ = &group;
    has_failed_ = false;
    phase_ = Phase::settling;
    return true;
  }

  bool settle() {
    // A put may be waiting for the memory of an unwanted route.
    const auto status =
        has_failed_ || !unwanted_.empty() ? RouteSettling::Status::hopeless : settling_->status();
    if (status == RouteSettling::Status::busy) return false;
    if (status == RouteSettling::Status::hopeless) return end_start(nullptr), true;
    withdrawn_ = settling_->withdraw();
    phase_ = Phase::withdrawing;
    return true;
  }

  void build() {
    settling_.reset();
    auto layout = starting_->steady_steps > 0 ? lay_out(*starting_) : std::nullopt;
    if (!layout) return end_start(nullptr);
    Route route(std::move(*layout), ++last_id_, *starting_);
    if (!describe_start(route, flow_)) return end_start(nullptr);
    for (Route::Host& host : route.hosts) {
      routing::tell_host(mail_, host.node, route.id, host.share);
      host.forget_details();
    }
    awaited_hosts_ = route.hosts.size();
    routes_.push_back(std::move(route));
    phase_ = Phase::building;
  }

  void open() {
    Route& route = routes_.back();
    if (has_failed_) {
      tell_hosts(route, routing::Close{});
      forget(route);
      return end_start(nullptr);
    }
    route.group.route = &route;
    for (VariableHistory* history : route.variables) history->is_routed = true;
    tell_hosts(route, routing::Open{});
    end_start(&route);
  }

  void end_start(Route* route) {
    for (const auto& [key, client, writes] : std::exchange(withdrawn_, {})) {
      if (!route || !hand_over(*route, key, client, writes))
        routing::tell_host(mail_, key.gateway(), 0, routing::HandOver{key});
    }
    if (!route) back_off(*starting_);
    starting_->steady_steps = 0;
    settling_.reset();
    phase_ = Phase::idle;
  }

  void revoke(Route& route) {
    revocation_.emplace(route, flow_);
    ask_hosts(route, routing::Freeze{}, Phase::freezing);
  }

  void end_revocation() {
    Route& route = revocation_->route;
    VariableGroup& group = route.group;
    revocation_->move_ranks();
    tell_hosts(route, routing::Close{});
    failures_.merge(revocation_->failures);
    const bool has_paid = revocation_->steps() >=
                          paying_factor * steps_to_earn_route(group, config_.puts_to_earn_route);
    has_paid ? void(group.backoff = 1) : back_off(group);
    group.steady_steps = 0;
    group.route = nullptr;
    for (VariableHistory* history : route.variables) history->is_routed = false;
    revocation_.reset();
    forget(route);
    phase_ = Phase::idle;
  }

  void forget(Route& route) {
    std::erase(unwanted_, &route);
    routes_.erase(std::ranges::find(routes_, route.id, &Route::id));
  }

  const Config& config_;
  Mailbox& mail_;
  MemoryBudget& memory_;
  FlowState& flow_;
  CallHistory history_{flow_};
  std::list<Route> routes_;
  std::uint64_t last_id_ = 0;
  std::map<SessionId, wire::Failure> failures_;  ///< Each is the reply to that session's next put.

  // Of the start or the revocation that is under way.
  Phase phase_ = Phase::idle;
  std::size_t awaited_hosts_ = 0;
  VariableGroup* starting_ = nullptr;
  std::optional<RouteSettling> settling_;
  std::uint64_t settling_alarm_ = first_settling_alarm;
  std::vector<RouteSettling::Withdrawn> withdrawn_;
  bool has_failed_ = false;
  std::optional<RouteRevocation> revocation_;

  std::list<Held> held_;
  std::multiset<RequestKey> held_keys_;
  bool is_resuming_ = false;  ///< The first of them is the only message that is queued.

  // For `review`:
  std::vector<Route*> unwanted_;
  std::vector<const VariableHistory*> steadier_;  ///< Their groups may be joined meanwhile.
  std::vector<RequestKey> new_requests_;
  bool must_check_waits_ = false;
};

// A persistent service would have to recover the logs.
Router::Router(const StoreContext& context, FlowState& flow) {
  const Config& config = context.config;
  if (config.group.self == config.group.flow && !config.is_persistent())
    state_ = std::make_unique<State>(context, flow);
}

Router::~Router() = default;

template <class Body>
bool Router::intercept(Body& message) {
  return state_ && state_->intercept(message);
}

template bool Router::intercept(AdmitPut&);
template bool Router::intercept(LocateGet&);
template bool Router::intercept(FlowRequest&);
template bool Router::intercept(ClientLeft&);
template bool Router::intercept(RequestCancelled&);
template bool Router::intercept(FileMoved&);
template bool Router::intercept(BarrierAck&);

bool Router::review() { return state_ && state_->review(); }

void Router::handle(const ToRouter& message) {
  if (state_) state_->receive(message);
}

void Router::handle(const PutIndexed& message) {
  if (state_) state_->receive(message);
}

void Router::handle(const Alarm& alarm) {
  if (state_) state_->receive(alarm);
}

void Router::handle(CollectStats& report) {
  if (state_) state_->report(report.status);
}

}  // namespace hetstage::server
