#pragma once

#include <list>

#include "client/transport/discovery.hpp"

namespace hetstage::client {

/// A client's connection, whichever that is now. Thread-safe.
///
/// For a persistent service, a thread watches the connection. When a server fails, it connects to
/// the service that takes over, and sends the unanswered requests again in their order.
class Session {
 public:
  /// Connects and greets. Throws Error.
  static std::shared_ptr<Session> open(const ConnectOptions& options, wire::Hello hello,
                                       const Wait& wait);

  const wire::Welcome& welcome() const { return welcome_; }
  /// Whether this is a copy in the child of a fork, which has none of the threads.
  bool inherited() const { return hello_.pid != ::getpid(); }
  /// Whether a request that has failed in this way can be made again.
  bool can_retry(const Error& error) const {
    return is_persistent() && error.code() == ErrorCode::server_failed;
  }

  /// The service has answered this, and so the next one is told too.
  void remember(const wire::PinStep& keep);

  /// It may have failed. Throws Error if the session is closed.
  std::shared_ptr<Connection> connection();
  /// Null during an outage, and at the end.
  std::shared_ptr<Connection> connection_if_any();
  /// Ends the session. Returns its connection: null if an outage lasts past the deadline, or if it
  /// is another process'.
  std::shared_ptr<Connection> close(const Wait& wait);

 private:
  friend class RetryableCall;

  struct Pending {
    wire::Request request;
    std::optional<Call> call;  ///< Unless it is in use, or has yet to be sent again.
    bool in_use = false;
    Clock::time_point since = Clock::now();  ///< Of its last attempt.

    Call send(const std::shared_ptr<Connection>& connection);
  };
  using Entry = std::list<Pending>::iterator;

  bool is_persistent() const { return welcome_.patience_seconds > 0 && !options_.brief; }
  std::unique_lock<std::mutex> lock();
  std::shared_ptr<Connection> handshake(const Wait& wait, wire::Welcome& welcome);
  void watch();
  void reconnect(Connection& lost);

  Entry enter(wire::Request request);
  /// Nothing if it has yet to be sent. Throws Error if it never will be, or if that is `too_late`.
  /// With the mutex held.
  std::optional<Call> try_take(Entry entry, bool too_late);
  Call take(Entry entry, const Wait& wait);
  void give_back(Entry entry);
  void leave(Entry entry);

  ConnectOptions options_;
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

/// See Wait::ends_at_outage. The retryable call can be run again.
struct Outage {};

/// A request that is sent at once, and again if the service is replaced before it is over.
class RetryableCall {
 public:
  RetryableCall(std::shared_ptr<Session> session, wire::Request request);
  RetryableCall(RetryableCall&&) = default;
  ~RetryableCall();

  /// The request's Call, on which its replies will come; null during an outage. Throws Error if
  /// there is no more hope, or if it is `too_late` to wait any longer.
  Call* sent(bool too_late);

  /// Calls `attempt` with the request's Call until that returns, and gives the Call to the caller.
  /// To be called once.
  template <class Attempt>
  Call run(const Wait& wait, const Attempt& attempt) {
    for (RetryableCall self = std::move(*this);;) {
      if (!self.call_) self.call_.emplace(self.session_->take(self.entry_, wait));
      try {
        attempt(*self.call_);
        return std::move(*self.call_);
      } catch (const Error& error) {
        if (!self.session_ || !self.session_->can_retry(error)) throw;
      }
      self.call_.reset();
      self.session_->give_back(self.entry_);
      if (!wait.ends_at_outage) continue;
      call_.reset();
      session_ = std::move(self.session_);
      throw Outage{};
    }
  }

 private:
  std::optional<Call> call_;          ///< To a private service, or while it is in use.
  std::shared_ptr<Session> session_;  ///< To a persistent one.
  Session::Entry entry_;
};

/// The one reply to a request that leases nothing.
wire::Reply exchange(std::shared_ptr<Connection> connection, const wire::Request& request,
                     const Wait& wait);

inline constexpr const char* closed_text = "the stage is closed. Connect again.";

}  // namespace hetstage::client
