#pragma once

#include "client/async/work_queue.hpp"
#include "client/transport/session.hpp"

namespace hetstage::client {

class Dispatcher;

/// The failure of a call that has been cancelled.
struct Cancelled {};

struct AsyncOptions {
  std::optional<Clock::time_point> deadline;
  /// Gets the call when it is over, if the program hears of that through another language's
  /// threads.
  std::shared_ptr<WorkQueue> outcomes;
  std::uint64_t token = 0;  ///< By which those know it.
};

/// A put or get that has returned while it still uses the caller's elements. Thread-safe.
class AsyncCall : public std::enable_shared_from_this<AsyncCall> {
 public:
  /// The call's second half. It runs the retryable call, and is repeated if that meets an outage.
  using Work = std::function<void(const Wait&)>;

  AsyncCall(std::shared_ptr<Dispatcher> dispatcher, RetryableCall& retryable, Work work,
            AsyncOptions options);

  std::uint64_t token() const { return options_.token; }
  bool is_timed() const { return options_.deadline.has_value(); }

  /// Whether the elements are the caller's again.
  bool is_over();
  void await(const Wait& wait);
  /// Gives the call up, if it is waiting for data or for room. It is over soon afterwards.
  void cancel();
  /// Tells the server how the program waits for this put.
  void announce(wire::WaitMode mode);

  /// Null while it is under way.
  std::exception_ptr failure();
  bool was_cancelled();
  /// The program has looked at the failure, or no longer cares.
  void mark_seen();
  /// The threads of `outcomes` have given the program its chance to look.
  void mark_reported();

  /// Whether it has ended well, or its failure has been seen.
  bool is_settled();
  /// Waits a short while until it is over and reported. Returns whether it is.
  bool await_report(Clock::duration at_most);

 private:
  friend class Dispatcher;

  void end(std::exception_ptr failure, bool cancelled);

  const std::shared_ptr<Dispatcher> dispatcher_;
  const AsyncOptions options_;

  // The dispatcher's, under its mutex; or those of the thread that does the work.
  RetryableCall& retryable_;  ///< A part of `work_`.
  Work work_;
  Call* awaited_ = nullptr;  ///< While it waits for its first reply.
  std::optional<Clock::time_point> timer_;
  bool expired_ = false;  ///< The server has been told to answer now.
  std::optional<Clock::time_point> cancelled_at_;
  std::exception_ptr refusal_;  ///< Why the work is not to be done.

  std::mutex mutex_;  ///< For all that follows.
  std::condition_variable changed_;
  std::optional<Clock::time_point> ended_at_;
  std::exception_ptr failure_;
  bool was_cancelled_ = false;
  bool is_seen_ = false;
  bool is_reported_ = !options_.outcomes;
};

/// Runs a client's asynchronous calls. One that waits for its first reply is only an entry here: a
/// spare thread listens for all of them, and keeps their time. Thread-safe.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  /// `work` owns the retryable call, and goes before the call is over.
  std::shared_ptr<AsyncCall> start(RetryableCall& retryable, AsyncCall::Work work,
                                   AsyncOptions options);
  /// How many calls are not over yet.
  int pending() const { return pending_; }

 private:
  friend class AsyncCall;
  using CallPtr = std::shared_ptr<AsyncCall>;

  void add_thread_if_needed();
  void serve();
  void run(const CallPtr& call);
  void listen(Clock::duration at_most);

  // These with the mutex held.
  void park(const CallPtr& call);
  void make_ready(CallPtr call, std::exception_ptr refusal = nullptr);
  void time_out(const CallPtr& call);
  void set_timer(const CallPtr& call, std::optional<Clock::time_point> time);
  void wake();

  const pid_t pid_ = ::getpid();
  std::atomic<int> pending_ = 0;
  WorkQueue queue_;

  std::mutex mutex_;  ///< For all that follows.
  /// They are all on one connection, since a session replaces none on which a request is in use.
  std::map<wire::RequestId, CallPtr> parked_;
  std::set<std::pair<Clock::time_point, CallPtr>> timers_;
  std::shared_ptr<Connection> listening_on_;
  std::condition_variable wakeup_;  ///< While it listens on none.
  bool has_wakeup_ = false;
};

}  // namespace hetstage::client
