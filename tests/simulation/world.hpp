#pragma once

// Chance and time. All else in a history follows from these, and so from its seed.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace hetstage::simulation {

using Time = std::int64_t;  ///< In microseconds.
inline constexpr Time millisecond = 1000;
inline constexpr Time second = 1000 * millisecond;

/// The service has done what it must not.
struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

/// SplitMix64. The standard's distributions differ between libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) { state_ = bits(); }

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
  /// Both bounds included.
  int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }
  bool percent(int chance) { return between(0, 99) < chance; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::uint64_t state_;
};

/// How often each thing has happened, to show that the histories do what they are for.
using Counts = std::map<std::string, std::int64_t, std::less<>>;

class World {
 public:
  World(std::uint64_t seed, bool prints, Counts& counts)
      : random(seed), prints(prints), counts_(counts) {}

  Random random;
  const bool prints;

  Time now() const { return now_; }
  /// Events of one time happen in the order in which they were made.
  void at(Time time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  void after(Time delay, std::function<void()> event) { at(now_ + delay, std::move(event)); }
  /// Right after the first event that makes the condition true.
  void when(std::function<bool()> condition, std::function<void()> event) {
    watches_.emplace_back(std::move(condition), std::move(event));
  }

  /// Until nothing is left to happen.
  void run() {
    for (int left = 100'000; !events_.empty(); --left) {
      if (left == 0) throw Violation("the service never comes to rest");
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
      std::erase_if(watches_,
                    [](const auto& watch) { return watch.first() && (watch.second(), true); });
    }
  }

  template <class... Part>
  void note(const Part&... parts) const {
    if (prints) std::cout << text(std::setw(9), now_, "  ", parts...) << std::endl;
  }
  void count(const std::string& what) { ++counts_[what]; }

 private:
  Time now_ = 0;
  std::multimap<Time, std::function<void()>> events_;
  std::vector<std::pair<std::function<bool()>, std::function<void()>>> watches_;
  Counts& counts_;
};

}  // namespace hetstage::simulation
