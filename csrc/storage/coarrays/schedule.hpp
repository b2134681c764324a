#pragma once

#include <chrono>
#include <functional>

#include "storage/coarrays/images.hpp"

namespace hetstage::coarrays {

/// When this image's next checkpoint is due, and what its checkpoints have cost.
class Schedule {
 public:
  Schedule(std::chrono::milliseconds interval, const Images& images)
      : interval_(interval), images_(images) {}

  bool is_due() const { return Clock::now() - last_save_ >= interval_; }
  /// Runs a checkpoint. Says once that they take most of the run's time, if they do.
  void save(const std::function<void()>& checkpoint);

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::milliseconds interval_;
  const Images& images_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_save_ = start_;
  Clock::duration spent_{};
  long saves_ = 0;
  bool has_warned_ = false;
};

}  // namespace hetstage::coarrays
