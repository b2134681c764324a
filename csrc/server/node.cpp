#include "server/node.hpp"

#include <malloc.h>

#include "base/invariant.hpp"
#include "server/core/dispatch.hpp"
#include "server/data_plane.hpp"
#include "server/flow/backup_coordinator.hpp"
#include "server/index/index.hpp"
#include "server/index/index_query.hpp"
#include "server/routes/route_host.hpp"
#include "server/routes/router.hpp"
#include "server/trace/stats_collector.hpp"
#include "server/trace/tracers.hpp"

namespace hetstage::server {
namespace {

/// Flow control's parts. They get clients' requests by FlowRequest, and may not take their
/// contents.
auto parts_of(FlowControl& flow, BackupCoordinator& backups) {
  return std::tie(flow, flow.tasks, flow.puts, flow.reads, flow.files, flow.recovery, backups,
                  flow.transactions);
}
using FlowParts =
    decltype(parts_of(std::declval<FlowControl&>(), std::declval<BackupCoordinator&>()));

template <class Message>
constexpr bool is_for_flow = any_handles<FlowParts, Message>;

/// What servers send each other, and clients' requests as `Request<Body>`.
template <template <class> class Request, class... Inner, class... Body>
consteval MessageList<Inner..., Request<Body>...> list_messages(std::variant<Inner...>*,
                                                                std::variant<Body...>*) {
  return {};
}
template <template <class> class Request>
constexpr auto all_messages =
    list_messages<Request>(static_cast<Message*>(nullptr), static_cast<wire::Request*>(nullptr));

template <class Body>
using ForwardedToFlow = const From<Body>;
/// Sessions handles Ping and Fork itself, and RouteHost what comes from routes.
template <class Body>
using Dispatched = From<
    std::conditional_t<is_one_of<Body, wire::Ping, wire::Fork, wire::RouteWait, wire::RouteSignal>,
                       wire::Hello, Body>>;

template <class Parts>
void check_invariants_of(const Parts& parts) {
  const auto check = [](auto& part) {
    if constexpr (requires { part.check_invariants(); }) part.check_invariants();
  };
  std::apply([&](auto&... part) { (check(part), ...); }, parts);
}

/// Whether the message must wait while a persistent service starts, or makes its final backup.
template <class Message>
constexpr bool is_deferred_when_paused =
    std::is_same_v<Message, FlowRequest> ||
    (is_for_flow<Message> && !is_one_of<Message, BlocksRecovered, BlocksPinned, BackupWritten>);

/// Whether it has the id of an earlier request.
template <class Body>
constexpr bool is_sequel_type = is_one_of<Body, wire::ExpireRequest, wire::AwaitPut, wire::Commit,
                                          wire::Reclaim, wire::EndRequest>;

bool is_sequel(const wire::Request& request) {
  return std::visit([]<class Body>(const Body&) { return is_sequel_type<Body>; }, request);
}

/// Flow control's, if this server does that for a persistent service.
std::unique_ptr<Journal> open_journal(const Config& config) {
  if (!config.is_persistent() || config.group.self != config.group.flow) return nullptr;
  auto journal = std::make_unique<Journal>(config.keep_folder / "flow.journal");
  if (!config.restore_folder.empty()) journal->write(read_manifest(config.restore_folder).catalog);
  return journal;
}

}  // namespace

/// The parts, and this server's own sessions with their open requests.
class Node::Parts : public RouteHost::Gateway {
 public:
  Parts(Config settings, Runtime& runtime)
      : config(std::move(settings)), mail(config.group, runtime) {}

  void receive(RequestKey key, const ClientId& client, wire::Request& request) {
    if (key.is_replay() || (open_.contains(key) && !is_sequel(request))) wire::throw_malformed();
    if (present_.contains(key.session) && route_host.intercept(key, client, request)) return;
    std::visit([&](auto& body) { receive(key, client, body); }, request);
  }

  void replay(RequestKey key, const ClientId& client, wire::Request request) override {
    std::visit([&](auto& body) { receive(key, client, body); }, request);
  }

  bool withdraw(RequestKey key) override {
    if (open_.erase(key) == 0) return false;
    Cancel message{key, CancelCause::rerouted};
    dispatch(message);
    return true;
  }

  template <class Body>
  void receive(RequestKey key, const ClientId& client, Body& body) {
    if constexpr (is_sequel_type<Body>) {
      if (!is_one_of<Body, wire::EndRequest> && !open_.contains(key)) return;
    } else {
      open_.insert(key);
      if (is_one_of<Body, wire::Hello>) present_.insert(key.session);
      if (!present_.contains(key.session) && !key.is_replay()) {
        return mail.fail(key, ErrorCode::unavailable, "the stage is closed. Connect again.");
      }
    }
    From<Body> message{key, client, std::move(body)};
    dispatch(message);
    if constexpr (is_for_flow<From<Body>>)
      mail.to_flow(FlowRequest{key, client, std::move(message.body)});
  }

  void leave(RequestKey goodbye, const ClientId& client, const std::string& failure) {
    if (present_.erase(goodbye.session) == 0) return;
    // The cancellations must be on their way before flow control hears that the session has left.
    const std::vector<RequestKey> keys(open_.lower_bound({goodbye.session, 0}),
                                       open_.lower_bound({goodbye.session, first_replay_request}));
    for (const RequestKey key : keys) {
      if (key == goodbye) continue;
      cancel({key, failure.empty() ? CancelCause::dropped : CancelCause::cut_short},
             {ErrorCode::unavailable, "the stage was closed meanwhile."});
    }
    mail.to_flow(ClientLeft{goodbye, client, failure});
  }

  void drain() {
    do {
      while (take_next()) tracer_.sample(data.memory.stats());
      flow_.wake_waiters();
      if (!mail.empty()) continue;
      count_metadata();
      data.resume_waiting();
    } while (!mail.empty());
    flow_.commit();
    if (data.memory.has_shed_metadata()) give_memory_back();
    tracer_.sample(data.memory.stats());
    if (!checks_invariants) return;
    check_invariants_of(std::tie(data, index_));
    // Until the stores have reported, the steps are as the journal has them, with nothing counted.
    if (!flow_.recovery.is_under_way()) flow_.check_invariants();
  }

  void handle(const From<wire::Goodbye>& request) {
    leave(request.key, request.client, request.body.failure);
  }

  void handle(const From<wire::EndRequest>& request) {
    if (open_.erase(request.key) > 0) mail.post(Cancel{request.key});
  }

  void handle(Answer& answer) {
    const auto open = open_.find(answer.key);
    if (open == open_.end()) return;
    if (!std::holds_alternative<wire::Placed>(answer.reply)) open_.erase(open);
    if (auto* welcome = std::get_if<wire::Welcome>(&answer.reply)) {
      *welcome = {config.plugins,          config.group.self,    config.silence_seconds,
                  config.patience_seconds, welcome->takes_loans, welcome->has_window};
    }
    if (!answer.key.is_replay()) mail.runtime.reply(answer.key, answer.reply);
  }

  void handle(const Fail& fail) {
    const bool is_late = fail.failure.code == ErrorCode::timeout;
    cancel({fail.key, is_late ? CancelCause::dropped : CancelCause::refused}, fail.failure);
  }

  void handle(FlowRequest& forwarded) {
    const auto refer = [&]<class Body>(Body& body) {
      if constexpr (is_for_flow<From<Body>>) {
        const From<Body> message{forwarded.key, forwarded.client, std::move(body)};
        offer(flow_parts(), message);
      }
    };
    std::visit(refer, forwarded.request);
  }

  void handle(const Barrier& barrier) { mail.to_flow(BarrierAck{barrier.key}); }

  void handle(const StatsRequest& poll) {
    data.memory.unseal();
    count_metadata();
    mail.to_flow(
        StatsReply{poll.key, config.group.self, data.memory.stats(), tracer_.report(poll.run)});
  }

  void handle(const SetAlarm& message) { mail.runtime.set_alarm({message.variable}); }

  const Config config;
  Mailbox mail;
  DataPlane data{config, mail};

 private:
  FlowParts flow_parts() { return parts_of(flow_, backups_); }

  std::tuple<Index&, IndexQuery&, StatsCollector&, Parts&> other_parts() {
    return {index_, index_query_, stats_collector_, *this};
  }

  /// Never called: it only has static checks.
  void check_dispatch() {
    using std::type_identity;
    using Local = decltype(std::tuple_cat(std::tie(tracer_, router, route_host), data.parts(),
                                          other_parts()));
    using All = decltype(std::tuple_cat(std::declval<Local>(), flow_parts()));
    static_assert(check_handlers(type_identity<Local>(), all_messages<From>));
    static_assert(check_handlers(type_identity<std::tuple<Tracer&>>(), all_messages<From>));
    static_assert(check_handlers(type_identity<FlowParts>(), all_messages<ForwardedToFlow>));
    static_assert(check_messages(type_identity<All>(), all_messages<Dispatched>));
  }

  void count_metadata() {
    data.count_metadata(flow_.metadata_bytes() + index_.metadata_bytes() +
                        route_host.metadata_bytes());
  }

  void give_memory_back() {
    data.journal.shrink();
    if (journal_) journal_->shrink();
    mail.drop_spares();
    ::malloc_trim(0);
  }

  /// Returns false if no message can be handled.
  bool take_next() {
    const bool is_running = !flow_.recovery.is_under_way() && !backups_.is_last();
    const bool is_old = is_running && !deferred_.empty();
    if (!is_old && mail.empty()) return false;
    const auto handle_or_defer = [&]<class Body>(Body& message) {
      if (!is_running && is_deferred_when_paused<Body>) return false;
      if constexpr (Router::intercepts<Body>) {
        if (router.intercept(message)) return true;
      }
      dispatch(message);
      return true;
    };
    Message& next = is_old ? deferred_.front() : mail.front();
    if (std::visit(handle_or_defer, next)) {
      is_old ? deferred_.pop_front() : mail.pop();
    } else {
      mail.move_front_to(deferred_);
    }
    return true;
  }

  void cancel(Cancel message, const wire::Failure& failure) {
    message.was_open = open_.erase(message.key) > 0;
    if (message.was_open && !message.key.is_replay()) mail.runtime.reply(message.key, failure);
    dispatch(message);
  }

  template <class Message>
  void dispatch(Message& message) {
    const auto offer_to_all = [&] {
      // Before the store takes a request's contents.
      offer(std::tie(tracer_, router, route_host), message);
      offer(data.parts(), message);
      offer(other_parts(), message);
      if constexpr (!wire::is_a<Message, From>) offer(flow_parts(), message);
    };
    if constexpr (requires { message.key; }) {
      mail.attempt(message.key, offer_to_all);
    } else {
      offer_to_all();
    }
  }

  Tracers tracer_{config};
  Index index_{mail};
  IndexQuery index_query_{mail};
  StatsCollector stats_collector_{mail};
  std::unique_ptr<Journal> journal_ = open_journal(config);
  FlowControl flow_{config, mail, journal_.get(), data.attrs};
  BackupCoordinator backups_{config, mail, data.workers, flow_};
  std::list<Message> deferred_;
  std::set<SessionId> present_;  ///< Greeted, and not yet left.
  RequestSet open_;              ///< Requests that lack their last answer.

 public:
  Router router{data.context, flow_.state()};
  RouteHost route_host{data.context, data.store, tracer_, *this};
};

Node::Node(Config config, Runtime& runtime)
    : parts_(std::make_unique<Parts>(std::move(config), runtime)) {}
Node::~Node() = default;

void Node::receive(RequestKey key, const ClientId& client, wire::Request request) {
  parts_->receive(key, client, request);
  drain();
}

void Node::disconnect(SessionId session, const ClientId& client) {
  parts_->leave({session, 0}, client, "died before closing its stage");
  parts_->mail.post(Disconnected{session});
  drain();
}

void Node::share_leases(SessionId from, SessionId to) { parts_->data.leases.share(from, to); }

std::vector<std::byte*> Node::begin_transfer(SessionId client, const wire::LeaseTransfer& transfer,
                                             SessionId link) {
  return parts_->data.leases.begin_transfer(client, transfer, {link, 0});
}

void Node::end_transfer(SessionId link) {
  parts_->data.leases.end({link, 0});
  drain();
}

void Node::receive(std::string_view message) { parts_->mail.receive(message); }

void Node::drain() {
  do {
    parts_->drain();
  } while (parts_->route_host.review() || parts_->router.review());
}

void Node::transferred(std::uint64_t id) {
  parts_->data.transfer.transferred(id);
  drain();
}

void Node::alarm(const Alarm& alarm) {
  parts_->mail.post(alarm);
  drain();
}

void Node::file_moved(const FileMoved& notice) {
  parts_->mail.to_flow(notice);
  drain();
}

int Node::workers_fd() const { return parts_->data.workers.fd(); }

void Node::collect() {
  parts_->data.workers.collect();
  drain();
}

int Node::arena_fd(std::uint64_t route) const { return parts_->route_host.arena_fd(route); }

const pool::Segment& Node::segment(wire::SegmentId id) const {
  return parts_->data.memory.segment(id);
}

}  // namespace hetstage::server
