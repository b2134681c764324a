#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace hetstage::wire {

/// Spins briefly before it sleeps, for as long as messages follow each other closely. Sleeping and
/// being woken costs more than all the rest of a small request.
class Spinner {
 public:
  using Clock = std::chrono::steady_clock;

  /// For how long those who take part in a put to a GPU's memory spin. The copy of a GiB or two is
  /// over by then, and waking from sleep would take longer than that of 100 MiB.
  static constexpr std::chrono::milliseconds gpu_put{2};

  /// Calls `look`, which must not block, until it returns true; or gives up and calls `sleep`.
  /// If a message is expected by some time, it spins until then.
  template <class Look, class Sleep>
  void wait(const Look& look, const Sleep& sleep, Clock::time_point expected_by = {}) {
    const auto began = Clock::now();
    const auto until = std::max(expected_by, is_brisk_ ? began + longest_spin : began);
    if (began >= rest_until_ && spin(began, until, look)) return;
    sleep();
    is_brisk_ = Clock::now() - began < brisk;
  }

 private:
  static constexpr std::chrono::microseconds longest_spin{50};
  /// A wait of this length, waking included, may have been worth a spin.
  static constexpr std::chrono::microseconds brisk{100};
  /// A yield of this length gave the core to a thread that computes. That one keeps it for its time
  /// slice, whereas a sleeper would have it back with the message.
  static constexpr std::chrono::microseconds slow_yield{500};
  /// So spinning then rests for this many times as long, which bounds its cost.
  static constexpr int rest_factor = 50;

  template <class Look>
  bool spin(Clock::time_point began, Clock::time_point until, const Look& look) {
    for (auto now = began; now < until;) {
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
