#pragma once

#include <list>

#include "client/route.hpp"

namespace hetstage::client {

/// A client's connection, whichever that is now. Thread-safe.
///
/// For a persistent service, a thread watches the connection. When a server fails, it connects to
/// the service that takes over, and sends the unanswered requests again in their order.
class Link {
 public:
  /// Connects and greets. Throws Error.
  static std::shared_ptr<Link> open(const Route& route, wire::Hello hello, const Wait& wait);

  const wire::Welcome& welcome() const { return welcome_; }
  /// Whether a request that has failed in this way can be made again.
  bool outlasts(const Error& error) const {
    return is_persistent() && error.code() == ErrorCode::server_failed;
  }

  /// The service has answered this, and so the next one is told too.
  void remember(const wire::Keep& keep);

  /// It may have failed. Throws Error if the link is closed.
  std::shared_ptr<Connection> connection();
  /// Null during an outage, and at the end.
  std::shared_ptr<Connection> connection_if_any();
  /// Ends the link. Returns its connection: null if an outage lasts past the deadline, or if it is
  /// another process'.
  std::shared_ptr<Connection> close(const Wait& patience);

 private:
  friend class Errand;

  struct Pending {
    wire::Request request;
    std::optional<Call> call;  ///< Unless it is in use, or has yet to be sent again.
    bool in_use = false;

    Call send(const std::shared_ptr<Connection>& connection);
  };
  using Entry = std::list<Pending>::iterator;

  bool is_persistent() const { return welcome_.patience_seconds > 0 && !route_.brief; }
  std::unique_lock<std::mutex> lock();
  std::shared_ptr<Connection> greet(const Wait& wait, wire::Welcome& welcome);
  void watch();
  void reconnect(Connection& lost);

  Entry enter(wire::Request request);
  Call take(Entry entry, const Wait& wait);
  void give_back(Entry entry);
  void leave(Entry entry);

  Route route_;
  wire::Hello hello_;
  wire::Welcome welcome_;
  Descriptor alarm_;  ///< Wakes the thread.

  std::mutex mutex_;  ///< For all that follows.
  std::condition_variable changed_;
  std::shared_ptr<Connection> connection_;  ///< Null during an outage, and at the end.
  std::list<Pending> pending_;
  std::multiset<std::pair<std::string, Step>> keeps_;
  wire::Failure outage_;
  Clock::time_point outage_began_;
  std::optional<wire::Failure> end_;
};

/// A request that is sent at once, and again if the service is replaced before it is over.
class Errand {
 public:
  Errand(std::shared_ptr<Link> link, wire::Request request);
  Errand(Errand&&) = default;
  ~Errand();

  /// Calls `pursue` with the request's Call until that returns, and gives the Call to the caller.
  /// To be called once.
  template <class Pursue>
  Call run(const Wait& wait, const Pursue& pursue) {
    Errand self = std::move(*this);
    if (self.call_) {
      pursue(*self.call_);
      return std::move(*self.call_);
    }
    for (;; self.link_->give_back(self.entry_)) {
      Call call = self.link_->take(self.entry_, wait);
      try {
        pursue(call);
        return call;
      } catch (const Error& error) {
        if (!self.link_->outlasts(error)) throw;
      }
    }
  }

 private:
  std::optional<Call> call_;    ///< To a private service.
  std::shared_ptr<Link> link_;  ///< Otherwise.
  Link::Entry entry_;
};

/// The one reply to a request that leases nothing.
wire::Reply exchange(std::shared_ptr<Connection> connection, const wire::Request& request,
                     const Wait& wait);

inline constexpr const char* closed_text = "the stage is closed. Connect again.";

}  // namespace hetstage::client
