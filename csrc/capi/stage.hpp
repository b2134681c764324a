#pragma once

#include <atomic>

#include "capi/arguments.hpp"
#include "capi/query.hpp"
#include "client/client.hpp"

namespace hetstage::capi {

/// What a stage shares with its requests, which may outlive it. Thread-safe.
class StageState {
 public:
  StageState(const ConnectOptions& destination, const wire::Hello& hello, const Wait& wait,
             bool one_thread);

  client::Client client;
  std::atomic<int> async_gets = 0;  ///< Those that are not over yet.

  wire::WaitMode wait_mode(const Wait& wait, bool blocking = true) const;
  /// Whether this is a copy in the child of a fork, which has none of the threads.
  bool inherited() const { return ::getpid() != pid_; }

 private:
  const bool one_thread_;
  const pid_t pid_ = ::getpid();
};

}  // namespace hetstage::capi

struct hetstage_stage {
  std::shared_ptr<hetstage::capi::StageState> state;
};

namespace hetstage::capi {

inline const std::shared_ptr<StageState>& state_of(hetstage_stage* stage) {
  return given(stage, "the stage")->state;
}

}  // namespace hetstage::capi
