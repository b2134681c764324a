#pragma once

#include <atomic>
#include <chrono>

namespace hetstage::server {

/// The longest that any of the workers which share a job has spent on it.
class Stopwatch {
 public:
  template <class Work>
  void time(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    double longest = seconds_;
    while (longest < took.count() && !seconds_.compare_exchange_weak(longest, took.count())) {
    }
  }

  double seconds() const { return seconds_; }

 private:
  std::atomic<double> seconds_ = 0;
};

}  // namespace hetstage::server
