#pragma once

#include <atomic>

#include "capi/arguments.hpp"
#include "capi/query.hpp"

namespace hetstage::capi {

/// What a stage shares with its requests, which may outlive it. Thread-safe.
class Session {
 public:
  Session(const client::Route& route, const wire::Hello& hello, const client::Wait& wait,
          bool one_thread)
      : client(route, hello, wait), one_thread_(one_thread) {}

  client::Client client;

  /// What a wait says about this process. The server proves deadlocks from it.
  wire::Patience patience(const client::Wait& wait, bool blocking = true) const;
  /// Whether this is a copy in the child of a fork, which has none of the threads.
  bool inherited() const { return ::getpid() != pid_; }

  /// These bracket a request's thread.
  void begin_work(bool is_put);
  void end_work(bool is_put);
  void await_puts();

 private:
  const bool one_thread_;
  const pid_t pid_ = ::getpid();
  std::atomic<int> working_ = 0;
  std::atomic<int> putting_ = 0;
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
