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
  void note_activity() { last_activity_ = Clock::now(); }
  void note_completion() { stalled_ = {}; }

  /// For how long no message has ended. It is a sum of sleeps and not a clock, so that a suspended
  /// job does not count as stalled.
  Seconds stalled() const { return stalled_; }

  /// After a test that has found no request complete.
  Seconds after_test() {
    const auto quiet = Clock::now() - last_activity_;
    if (quiet < spin) {
      ::sched_yield();
      return {};
    }
    if (quiet < active) return nap;
    stalled_ += pause;
    return pause;
  }

  /// When there is no request.
  Seconds when_idle() const {
    return std::min<Seconds>(pause + (Clock::now() - last_activity_), longest_rest);
  }

 private:
  /// For so long after the last activity, it only yields. An idle core can take a millisecond to
  /// wake, and the peer then sleeps too: naps between chunks halve the speed of a virtual machine.
  static constexpr std::chrono::milliseconds spin{5};
  /// For so long, it naps: too briefly for the buffer of a slow link to run empty. After that it
  /// pauses, so that a slow peer does not cost a core.
  static constexpr std::chrono::milliseconds active{100};
  static constexpr std::chrono::microseconds nap{50};
  static constexpr std::chrono::milliseconds pause{1};

  Clock::time_point last_activity_ = Clock::now();
  Seconds stalled_{};
};

}  // namespace hetstage::server
