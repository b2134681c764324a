#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace hetstage::wire {

/// Spins briefly before it sleeps, for as long as messages follow each other closely. Sleeping and
/// being woken costs more than all the rest of a small request.
class Spinner {
 public:
  /// Calls `look`, which must not block, until it returns true; or gives up and calls `sleep`.
  template <class Look, class Sleep>
  void wait(const Look& look, const Sleep& sleep) {
    const auto began = Clock::now();
    if (is_brisk_ && began >= rest_until_ && spin(began, look)) return;
    sleep();
    is_brisk_ = Clock::now() - began < brisk;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds longest_spin{50};
  /// A wait of this length, waking included, may have been worth a spin.
  static constexpr std::chrono::microseconds brisk{100};
  /// A yield of this length gave the core to a thread that computes. That one keeps it for its time
  /// slice, whereas a sleeper would have it back with the message.
  static constexpr std::chrono::microseconds slow_yield{500};
  /// So spinning then rests for this many times as long, which bounds its cost.
  static constexpr int rest_factor = 50;

  template <class Look>
  bool spin(Clock::time_point began, const Look& look) {
    for (auto now = began; now - began < longest_spin;) {
      if (look()) return true;
      ::sched_yield();  // Whoever is to answer may be waiting for this core.
      const auto lost = Clock::now() - now;
      now += lost;
      if (lost > slow_yield) {
        rest_until_ = now + std::min<Clock::duration>(rest_factor * lost, std::chrono::seconds(1));
      }
    }
    return false;
  }

  bool is_brisk_ = false;
  Clock::time_point rest_until_;
};

}  // namespace hetstage::wire
