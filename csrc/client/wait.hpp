#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

namespace hetstage::client {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::duration interrupt_period = std::chrono::milliseconds(200);

/// How a caller waits.
struct Wait {
  std::optional<Clock::time_point> deadline;
  /// Called a few times a second and after a signal, with no lock held. It may throw to end the
  /// wait.
  std::function<void()> check_interrupt;
  /// A retryable call throws Outage, in place of waiting for the service that takes over.
  bool ends_at_outage = false;

  static Wait for_seconds(double seconds) {
    const std::chrono::duration<double> span(std::min(seconds, 1e9));
    return {Clock::now() + std::chrono::duration_cast<Clock::duration>(span)};
  }

  /// Waits, past any deadline, for a condition that `lock` guards.
  template <class Condition>
  void until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
             const Condition& condition) const {
    while (!changed.wait_for(lock, interrupt_period, condition)) {
      lock.unlock();
      if (check_interrupt) check_interrupt();
      lock.lock();
    }
  }
};

}  // namespace hetstage::client
