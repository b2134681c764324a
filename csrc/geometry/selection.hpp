#pragma once

// What a reader asks for, which is a NumPy basic index, and what that means for a given shape.

#include <optional>
#include <string>
#include <vector>

#include "geometry/hyperslab.hpp"

namespace hetstage {

/// One entry of a NumPy basic index. Numbers are within ±`max_extent`.
struct IndexItem {
  enum class Kind : std::uint8_t { slice, integer, ellipsis, new_axis };

  Kind kind = Kind::slice;
  std::optional<std::int64_t> start;  ///< Also the value of an integer.
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;

  bool operator==(const IndexItem&) const = default;
};

struct Selection {
  std::vector<IndexItem> items;
  Dims halo;                  ///< No width, one for all axes, or one an axis.
  Dims periodic;              ///< The axes on which the halo wraps around; on others it is clipped.
  bool all_periodic = false;  ///< As if `periodic` named every axis.

  bool operator==(const Selection&) const = default;
};

/// The elements that a selection picks.
struct Region {
  /// Disjoint in the result, which they fill. Several only where a halo wraps; none if it is empty.
  std::vector<Hyperslab> windows;
  /// The selection on the array's axes. A periodic halo takes it past the array's ends.
  Hyperslab whole;
  /// For each axis of the result, the array's axis that it runs along, or -1 for a new axis.
  Dims axes;

  /// One value for each of the array's axes, rearranged to the result's.
  Dims to_result(const Dims& values, std::int64_t on_new_axes) const;
  Dims shape() const { return to_result(whole.count, 1); }

  /// An order of the result's axes as an order of the array's, with indexed axes slowest.
  Dims array_order(const Dims& result_order) const;

  bool operator==(const Region&) const = default;
};

/// Throws std::out_of_range where NumPy raises IndexError, and std::invalid_argument otherwise.
Region resolve(const Selection& selection, const Dims& shape);

/// For an array whose extents are not known yet: the region, unless it depends on them. It is right
/// if the array turns out to hold all of it.
std::optional<Region> resolve_unbounded(const Selection& selection, std::size_t ndim);

/// As the user wrote it: "[:, 8:16]". Empty for the whole array.
std::string to_string(const Selection& selection);

}  // namespace hetstage
