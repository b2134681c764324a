#include "server/node.hpp"

#include <malloc.h>

#include "server/core/dispatch.hpp"
#include "server/durable/backup_coordinator.hpp"
#include "server/index/index.hpp"
#include "server/index/index_query.hpp"
#include "server/trace/stats_collector.hpp"
#include "server/data_plane.hpp"
#include "server/trace/tracers.hpp"
#include "base/invariant.hpp"

namespace hetstage::server {
namespace {

/// Flow control's parts. They get clients' requests by Referral, and may not take their contents.
auto parts_of(Flow& flow, Keeper& keeper) {
  return std::tie(flow, flow.tasks, flow.admission, flow.reads, flow.files, flow.recovery, keeper,
                  flow.transactions);
}
using FlowParts = decltype(parts_of(std::declval<Flow&>(), std::declval<Keeper&>()));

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
using Referred = const From<Body>;
/// Sessions handles Ping and Fork itself.
template <class Body>
using Dispatched =
    From<std::conditional_t<is_one_of<Body, wire::Ping, wire::Fork>, wire::Hello, Body>>;

template <class Parts>
void check_invariants_of(const Parts& parts) {
  const auto check = [](auto& part) {
    if constexpr (requires { part.check_invariants(); }) part.check_invariants();
  };
  std::apply([&](auto&... part) { (check(part), ...); }, parts);
}

/// Whether it has to wait while a persistent service starts, or saves its data to stop.
template <class Message>
constexpr bool awaits_calm =
    std::is_same_v<Message, Referral> ||
    (is_for_flow<Message> && !is_one_of<Message, Restocked, Pinned, Packed>);

/// Flow control's, if this server does that for a persistent service.
std::unique_ptr<Journal> open_journal(const Config& config) {
  if (!config.is_persistent() || config.group.self != config.group.flow) return nullptr;
  auto journal = std::make_unique<Journal>(config.keep_folder / "flow.journal");
  if (!config.restore_folder.empty()) journal->write(read_manifest(config.restore_folder).catalog);
  return journal;
}

}  // namespace

/// The parts, and the books of this server's own clients: who is there, and what they await.
class Node::Parts {
 public:
  Parts(Config settings, Host& host) : config(std::move(settings)), mail(config.group, host) {}

  template <class Body>
  void receive(Ticket ticket, const Who& who, Body& body) {
    if constexpr (is_one_of<Body, wire::Expire, wire::Await, wire::Commit, wire::Reclaim>) {
      if (!open_.contains(ticket)) return;
    } else if constexpr (!is_one_of<Body, wire::Drop>) {
      if (!open_.insert(ticket).second) wire::throw_malformed();
      if (is_one_of<Body, wire::Hello>) present_.insert(ticket.session);
      if (!present_.contains(ticket.session)) {
        return mail.fail(ticket, ErrorCode::unavailable, "the stage is closed. Connect again.");
      }
    }
    From<Body> message{ticket, who, std::move(body)};
    dispatch(message);
    if constexpr (is_for_flow<From<Body>>)
      mail.to_flow(Referral{ticket, who, std::move(message.body)});
  }

  void leave(Ticket goodbye, const Who& who, const std::string& failure) {
    if (present_.erase(goodbye.session) == 0) return;
    // The cancellations must be on their way before flow control hears that the session has left.
    const std::vector<Ticket> tickets(open_.lower_bound({goodbye.session, 0}),
                                      open_.lower_bound({goodbye.session + 1, 0}));
    for (const Ticket ticket : tickets) {
      if (ticket == goodbye) continue;
      cancel({ticket, failure.empty() ? Cause::dropped : Cause::cut_short},
             {ErrorCode::unavailable, "the stage was closed meanwhile."});
    }
    mail.to_flow(Left{goodbye, who, failure});
  }

  void settle() {
    do {
      while (take_next()) tracer_.sample(store.memory.stats());
      flow_.revisit();
      if (!mail.empty()) continue;
      count_metadata();
      store.settle();
    } while (!mail.empty());
    flow_.commit();
    if (store.memory.has_shed_metadata()) give_memory_back();
    tracer_.sample(store.memory.stats());
    if (!checks_invariants) return;
    check_invariants_of(std::tie(store, index_));
    // Until the stores have reported, the steps are as the journal has them, with nothing counted.
    if (!flow_.recovery.is_under_way()) flow_.check_invariants();
  }

  void handle(const From<wire::Goodbye>& request) {
    leave(request.ticket, request.who, request.body.failure);
  }

  void handle(const From<wire::Drop>& request) {
    if (open_.erase(request.ticket) > 0) mail.post(Cancel{request.ticket});
  }

  void handle(Answer& answer) {
    const auto open = open_.find(answer.ticket);
    if (open == open_.end()) return;
    if (!std::holds_alternative<wire::Placed>(answer.reply)) open_.erase(open);
    if (auto* welcome = std::get_if<wire::Welcome>(&answer.reply)) {
      *welcome = {config.plugins,          config.group.self,    config.silence_seconds,
                  config.patience_seconds, welcome->takes_loans, welcome->has_window};
    }
    mail.host.reply(answer.ticket, answer.reply);
  }

  void handle(const Fail& fail) {
    const bool is_late = fail.failure.code == ErrorCode::timeout;
    cancel({fail.ticket, is_late ? Cause::dropped : Cause::refused}, fail.failure);
  }

  void handle(Referral& referral) {
    const auto refer = [&]<class Body>(Body& body) {
      if constexpr (is_for_flow<From<Body>>) {
        const From<Body> message{referral.ticket, referral.who, std::move(body)};
        offer(flow_parts(), message);
      }
    };
    std::visit(refer, referral.request);
  }

  void handle(const Hail& hail) { mail.to_flow(Echo{hail.ticket}); }

  void handle(const Poll& poll) {
    store.memory.unseal();
    count_metadata();
    mail.to_flow(
        Figures{poll.ticket, config.group.self, store.memory.stats(), tracer_.report(poll.run)});
  }

  void handle(const SetAlarm& order) { mail.host.set_alarm({order.variable}); }

  const Config config;
  Mailbox mail;
  Store store{config, mail};

 private:
  FlowParts flow_parts() { return parts_of(flow_, keeper_); }

  std::tuple<Index&, Seeker&, Pollster&, Parts&> other_parts() {
    return {index_, seeker_, pollster_, *this};
  }

  /// Is only compiled.
  void check_dispatch() {
    using std::type_identity;
    using Local = decltype(std::tuple_cat(std::tie(tracer_), store.parts(), other_parts()));
    using All = decltype(std::tuple_cat(std::declval<Local>(), flow_parts()));
    static_assert(check_handlers(type_identity<Local>(), all_messages<From>));
    static_assert(check_handlers(type_identity<std::tuple<Tracer&>>(), all_messages<From>));
    static_assert(check_handlers(type_identity<FlowParts>(), all_messages<Referred>));
    static_assert(check_messages(type_identity<All>(), all_messages<Dispatched>));
  }

  void count_metadata() { store.count_metadata(flow_.metadata_bytes() + index_.metadata_bytes()); }

  void give_memory_back() {
    store.inventory.shrink();
    if (journal_) journal_->shrink();
    mail.drop_spares();
    ::malloc_trim(0);
  }

  /// Returns false if no message can be handled.
  bool take_next() {
    const bool is_calm = !flow_.recovery.is_under_way() && !keeper_.is_last();
    const bool is_old = is_calm && !put_off_.empty();
    if (!is_old && mail.empty()) return false;
    const auto handle_or_put_off = [&]<class Body>(Body& message) {
      if (is_calm || !awaits_calm<Body>) dispatch(message);
      return is_calm || !awaits_calm<Body>;
    };
    Message& next = is_old ? put_off_.front() : mail.front();
    if (!std::visit(handle_or_put_off, next)) put_off_.push_back(std::move(next));
    is_old ? put_off_.pop_front() : mail.pop();
    return true;
  }

  void cancel(Cancel order, const wire::Failure& failure) {
    order.was_open = open_.erase(order.ticket) > 0;
    if (order.was_open) mail.host.reply(order.ticket, failure);
    dispatch(order);
  }

  template <class Message>
  void dispatch(Message& message) {
    const auto offer_to_all = [&] {
      offer(std::tie(tracer_), message);  // Before the store takes a request's contents.
      offer(store.parts(), message);
      offer(other_parts(), message);
      if constexpr (!wire::is_a<Message, From>) offer(flow_parts(), message);
    };
    if constexpr (requires { message.ticket; }) {
      mail.attempt(message.ticket, offer_to_all);
    } else {
      offer_to_all();
    }
  }

  Tracers tracer_{config};
  Index index_{mail};
  Seeker seeker_{mail};
  Pollster pollster_{mail};
  std::unique_ptr<Journal> journal_ = open_journal(config);
  Flow flow_{config, mail, journal_.get(), store.attrs};
  Keeper keeper_{config, mail, store.workers, flow_};
  std::list<Message> put_off_;
  std::set<SessionId> present_;  ///< Greeted, and not yet left.
  TicketSet open_;               ///< Requests that lack their last answer.
};

Node::Node(Config config, Host& host) : parts_(std::make_unique<Parts>(std::move(config), host)) {}
Node::~Node() = default;

void Node::receive(Ticket ticket, const Who& who, wire::Request request) {
  std::visit([&](auto& body) { parts_->receive(ticket, who, body); }, request);
  settle();
}

void Node::disconnect(SessionId session, const Who& who) {
  parts_->leave({session, 0}, who, "died before closing its stage");
  parts_->mail.post(Disconnected{session});
  settle();
}

void Node::share_leases(SessionId from, SessionId to) { parts_->store.leases.share(from, to); }

void Node::receive(std::string_view message) { parts_->mail.receive(message); }

void Node::settle() { parts_->settle(); }

void Node::transferred(std::uint64_t id) {
  parts_->store.freight.transferred(id);
  settle();
}

void Node::alarm(const Alarm& alarm) {
  parts_->mail.post(alarm);
  settle();
}

void Node::file_moved(const FileMoved& notice) {
  parts_->mail.to_flow(notice);
  settle();
}

int Node::workers_fd() const { return parts_->store.workers.fd(); }

void Node::collect() {
  parts_->store.workers.collect();
  settle();
}

const pool::Segment& Node::segment(wire::SegmentId id) const {
  return parts_->store.memory.segment(id);
}

}  // namespace hetstage::server
