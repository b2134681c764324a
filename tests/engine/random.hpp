#pragma once

#include <gtest/gtest.h>

#include <random>

#include "geometry/hyperslab.hpp"

namespace hetstage {

inline void PrintTo(const Dims& dims, std::ostream* out) { *out << to_string(dims); }
inline void PrintTo(const Box& box, std::ostream* out) { *out << to_string(box); }

/// The same sequence in every run.
class Random {
 public:
  /// Both bounds included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }

  Dims shape(std::size_t ndim, std::int64_t longest) {
    Dims shape;
    while (shape.size() < ndim) shape.push_back(between(1, longest));
    return shape;
  }

  /// Within `shape`, and now and then empty.
  Box box(const Dims& shape) {
    Box box = Box::whole(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      box.lo[axis] = between(0, shape[axis] - 1);
      box.hi[axis] = between(box.lo[axis] + (between(0, 9) > 0), shape[axis]);
    }
    return box;
  }

  /// Within `shape`, and never empty.
  Hyperslab hyperslab(const Dims& shape) {
    Hyperslab hyperslab;
    for (const auto extent : shape) {
      const auto first = between(0, extent - 1);
      const auto pace = between(1, 3);
      const bool forward = between(0, 2) > 0;
      hyperslab.first.push_back(first);
      hyperslab.step.push_back(forward ? pace : -pace);
      hyperslab.count.push_back(between(1, 1 + (forward ? extent - 1 - first : first) / pace));
      hyperslab.at.push_back(between(0, 5));
    }
    return hyperslab;
  }

 private:
  std::mt19937_64 engine_{1};
};

}  // namespace hetstage
