#pragma once

#include <optional>

#include "geometry/box.hpp"

namespace hetstage {

/// Evenly spaced elements of an array and where they go in a reader's result: on each axis,
/// elements `first + i * step` for 0 <= i < count land at `at + i`.
struct Hyperslab {
  Dims first;
  Dims step;
  Dims count;
  Dims at;

  std::int64_t volume() const { return product(count); }

  /// The smallest box around the elements, of which there must be some.
  Box bounds() const;

  /// Whether the elements fill their bounds.
  bool dense() const { return volume() == bounds().volume(); }

  /// The elements inside `box`, if any.
  std::optional<Hyperslab> within(const Box& box) const;

  /// In an array of `box` with these strides: the offset of the first element, and the strides from
  /// each to the next.
  std::int64_t offset_in(const Box& box, const Dims& strides) const;
  Dims strides_in(Dims strides) const;

  bool operator==(const Hyperslab&) const = default;
};

/// Every element of a box, landing at the origin.
Hyperslab hyperslab_of(const Box& box);

}  // namespace hetstage
