#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

namespace hetstage::client {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::duration interrupt_period = std::chrono::milliseconds(200);

/// Lets a binding keep its interpreter's lock through calls that turn out not to wait.
struct BlockingHook {
  virtual void run() = 0;
};
inline thread_local BlockingHook* blocking_hook = nullptr;

/// Runs this thread's hook, once. Whatever spins or sleeps in a caller's thread must call it first.
/// Mutexes may be held.
inline void before_blocking() {
  if (BlockingHook* hook = std::exchange(blocking_hook, nullptr)) hook->run();
}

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
    if (condition()) return;
    before_blocking();
    while (!changed.wait_for(lock, interrupt_period, condition)) {
      lock.unlock();
      if (check_interrupt) check_interrupt();
      lock.lock();
    }
  }
};

}  // namespace hetstage::client
