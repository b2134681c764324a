#pragma once

#include "geometry/dims.hpp"

namespace hetstage {

// An *order* lists the axes of an array from slowest to fastest in memory.

Dims c_order(std::size_t ndim);
Dims f_order(std::size_t ndim);

/// Whether `order` names each of `ndim` axes once.
bool is_order(const Dims& order, std::size_t ndim);

/// Whether the two orders lay out an array of this shape alike: axes of one element do not count.
bool same_order(const Dims& shape, const Dims& a, const Dims& b);

/// The strides in bytes of an array with no gaps.
Dims dense_strides(const Dims& shape, const Dims& order, std::int64_t element_bytes);

/// Whether an array with these strides is in this order, with gaps or without.
bool follows_order(const Dims& shape, const Dims& strides, const Dims& order);

/// An order as a reader names it, who may not know the number of axes.
struct Layout {
  bool fortran = false;
  Dims axes;  ///< If not empty, the order itself.

  /// Throws std::invalid_argument if `axes` is no order of `ndim` axes.
  Dims order(std::size_t ndim) const;

  bool operator==(const Layout&) const = default;
};

}  // namespace hetstage
