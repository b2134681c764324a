#pragma once

// How the values of one key become one.

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "mapreduce/pairs.hpp"

namespace hetstage::mapreduce {

/// What keys or values are. Every kind but the two of numbers is bytes to the kernels.
enum class Kind { bytes, integer, real };

/// A built-in reducer, over the 64 bits of an integer or a double.
struct Fold {
  enum Operation { sum, min, max, count };

  Operation operation = count;
  bool real = false;

  std::int64_t operator()(std::int64_t a, std::int64_t b) const {
    if (real) return std::bit_cast<std::int64_t>(reals(a, b));
    if (operation == min) return a < b ? a : b;
    if (operation == max) return a < b ? b : a;
    if (__builtin_add_overflow(a, b, &a)) {
      throw std::overflow_error("a sum does not fit in 64 bits. Use values=float");
    }
    return a;
  }

 private:
  /// A NaN wins, as in NumPy, and -0 is less than 0, so that order does not matter to an extreme.
  double reals(std::int64_t a_bits, std::int64_t b_bits) const {
    const auto a = std::bit_cast<double>(a_bits), b = std::bit_cast<double>(b_bits);
    if (operation == sum || std::isnan(a) || std::isnan(b)) return a + b;
    return (a == b ? std::signbit(a) : a < b) == (operation == min) ? a : b;
  }
};

/// A user's reducer. It replaces what `result` holds.
using Function = std::function<void(Bytes key, std::span<const Bytes> values, std::string& result)>;

/// A fold, unless there is a function.
struct Reducer {
  Fold fold;
  Function function;
  Kind values = Kind::integer;
  bool associative = true;  ///< It may be applied to some of a key's values, and to its results.
};

/// The values of one key on their way to a function, which sees them in ascending order.
class Group {
 public:
  explicit Group(const Reducer& reducer) : reducer_(reducer) {}

  void add(Bytes key, Bytes value);

  /// Empties the group. The result lasts until the next call.
  Bytes reduce(Bytes key);

 private:
  const Reducer& reducer_;
  std::string bytes_, result_;
  std::vector<std::size_t> ends_;
  std::vector<Bytes> values_;
};

}  // namespace hetstage::mapreduce
