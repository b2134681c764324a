#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace hetstage::server {

/// How long a mover sleeps between two calls of MPI, which moves data only while it is called and
/// has nothing to block on.
class PollingBackoff {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  static constexpr Seconds longest_rest{1};

  /// Messages have begun or ended.
  void note_activity() {
    last_activity_ = Clock::now();
    awake_until_ = last_activity_ + spin;
  }
  void note_completion() { stalled_ = {}; }

  /// For how long no message has ended. It is a sum of sleeps and not a clock, so that a suspended
  /// job does not count as stalled.
  Seconds stalled() const { return stalled_; }

  /// After a test of so many requests, of which none was complete.
  Seconds after_test(Clock::time_point began, std::size_t requests) {
    const auto now = Clock::now();
    if (now - last_activity_ > active) {
      stalled_ += pause;
      return pause;
    }
    // MPI does not say whether a test has moved data, but one that has takes several times as long
    // as the quickest. After such a test, poll without sleeping for as long again, up to a limit.
    const auto took = now - began;
    quickest_test_ = std::min(quickest_test_, took);
    if (took > 3 * quickest_test_ + std::int64_t(requests) * time_per_request) {
      awake_until_ = std::min(std::max(awake_until_, now) + took, now + spin);
    }
    if (now >= awake_until_) return nap;
    ::sched_yield();
    return {};
  }

  /// When there is no request.
  Seconds when_idle() const {
    return std::min<Seconds>(pause + (Clock::now() - last_activity_), longest_rest);
  }

 private:
  /// For so long after the last activity, it only naps: too briefly for a socket's buffer to run
  /// empty. After that it pauses, so that a slow peer does not cost a core.
  static constexpr std::chrono::milliseconds active{100};
  static constexpr std::chrono::microseconds nap{50};
  static constexpr std::chrono::milliseconds pause{1};
  static constexpr std::chrono::microseconds spin{100};
  static constexpr std::chrono::nanoseconds time_per_request{50};

  Clock::time_point last_activity_ = Clock::now();
  Clock::time_point awake_until_;
  Clock::duration quickest_test_ = active;
  Seconds stalled_{};
};

}  // namespace hetstage::server
