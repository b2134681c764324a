#pragma once

#include <atomic>

#include "capi/arguments.hpp"
#include "capi/query.hpp"

namespace hetstage::capi {

/// What a stage shares with its requests, which may outlive it. Thread-safe.
class Session {
 public:
  Session(const client::ConnectOptions& route, const wire::Hello& hello, const client::Wait& wait,
          bool one_thread);

  client::Client client;
  std::atomic<int> async_gets = 0;  ///< Those that are not over yet.

  /// What a wait says about this process. The server proves deadlocks from it.
  wire::WaitMode patience(const client::Wait& wait, bool blocking = true) const;
  /// Whether this is a copy in the child of a fork, which has none of the threads.
  bool inherited() const { return ::getpid() != pid_; }

 private:
  const bool one_thread_;
  const pid_t pid_ = ::getpid();
};

}  // namespace hetstage::capi

struct hetstage_stage {
  std::shared_ptr<hetstage::capi::Session> session;
};

namespace hetstage::capi {

inline const std::shared_ptr<Session>& session_of(hetstage_stage* stage) {
  return given(stage, "the stage")->session;
}

}  // namespace hetstage::capi
