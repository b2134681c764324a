#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "route/doorbell.hpp"

namespace hetstage::route {

/// A number in shared memory that one process advances, others wait on, and the server may freeze.
///
/// Advancing and freezing are atomic operations on the same word. So an advance either fails or is
/// part of the frozen value, and the server never has to wait for a client.
class Watermark {
 public:
  static constexpr std::int64_t max_value = std::int64_t{1} << 60;

  struct Sample {
    std::int64_t bits = 0;

    std::int64_t value() const { return bits >> flag_bits; }
    bool is_frozen() const { return bits & frozen; }
  };

  Sample load() const { return {bits_.load(std::memory_order_acquire)}; }
  bool has_changed(Sample seen) const { return (load().bits ^ seen.bits) & ~awaited; }

  /// Publishes all that this thread has written. Returns false if it is frozen. With no
  /// `doorbell`, the change is of no interest to a server that watches it.
  [[nodiscard]] bool advance(std::int64_t value, Doorbell* doorbell = nullptr) {
    const auto kept = doorbell ? 0 : is_watched;
    auto old = bits_.load(std::memory_order_relaxed);
    do {
      if (old & frozen) return false;
    } while (!bits_.compare_exchange_weak(old, value << flag_bits | (old & kept),
                                          std::memory_order_acq_rel));
    if (old & has_sleepers) wake();
    if (doorbell && (old & is_watched)) doorbell->press();
    return true;
  }

  /// Has the next advance press its doorbell. Returns false if it has changed already.
  bool watch(Sample seen) {
    const auto old = bits_.fetch_or(is_watched, std::memory_order_acq_rel);
    return !((old ^ seen.bits) & ~awaited);
  }

  /// Returns its last value, and wakes its sleepers.
  std::int64_t freeze();
  /// Returns when it has changed, after the timeout, or after a signal.
  void sleep(Sample seen, std::chrono::nanoseconds timeout);

 private:
  // In the low half, which is all that a futex compares.
  static constexpr std::int64_t frozen = 1;
  static constexpr std::int64_t has_sleepers = 2;
  static constexpr std::int64_t is_watched = 4;
  static constexpr std::int64_t awaited = has_sleepers | is_watched;
  static constexpr int flag_bits = 3;

  void wake();

  std::atomic<std::int64_t> bits_;
};

/// What has become of a call on a route.
struct Outcome {
  enum class Kind : std::uint8_t {
    done,
    blocked,   ///< Try again when `awaited` has changed.
    declined,  ///< Only the server can answer it.
  };

  Kind kind = Kind::done;
  std::uint32_t variable = 0;
  std::uint32_t queue = 0;  ///< That blocks a put.
  Watermark* awaited = nullptr;
  Watermark::Sample seen;

  static Outcome done_if(bool is_done) { return {is_done ? Kind::done : Kind::declined}; }
  static Outcome declined() { return {Kind::declined}; }
  static Outcome blocked(Watermark& awaited, Watermark::Sample seen, std::uint32_t variable,
                         std::uint32_t queue = 0) {
    return {seen.is_frozen() ? Kind::declined : Kind::blocked, variable, queue, &awaited, seen};
  }

  bool is_done() const { return kind == Kind::done; }
  bool is_blocked() const { return kind == Kind::blocked; }
};

}  // namespace hetstage::route
