#pragma once

// HDF5's dataspaces and selections, as boxes and runs.

#include <functional>
#include <optional>
#include <vector>

#include "hdf5/library/library.hpp"
#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

struct Extent {
  std::vector<Size> now, most;

  explicit Extent(Hid space);
  bool is_fixed() const { return now == most; }
  /// Throws past `max_dims`.
  Dims shape() const;
};

Id space_for(const Dims& shape);
/// A dataspace of `shape` in which the elements of `what` are selected.
Id space_for(const Dims& shape, const Hyperslab& what);
StridedView dense(void* data, const Dims& shape, std::int64_t element_bytes);
StridedView offset_view(const StridedView& elements, const Dims& by);
Dims relative_to(Dims position, const Dims& corner);

/// The selection of a dataspace, which must outlive it. Elements are *packed* when they follow one
/// another in the selection's order.
class SpaceSelection {
 public:
  /// Throws if the selection leaves the dataspace.
  explicit SpaceSelection(Hid space);

  std::int64_t count() const { return count_; }
  /// The rest need a count above 0.
  const Box& bounds() const { return bounds_; }
  /// If the elements are evenly spaced, and in C order.
  std::optional<Hyperslab> hyperslab() const;
  /// The boxes of a hyperslab selection, if there are no more than `limit`.
  std::optional<std::vector<Box>> boxes(std::int64_t limit) const;
  /// Visits the runs along the last axis, in order, with the number of elements before each.
  void each_row(const std::function<void(const Box&, std::int64_t before)>& visit) const;

  /// The selected elements of `buffer` as an array of `shape`, if strides can say that.
  std::optional<StridedView> as_array(void* buffer, const Dims& shape,
                                      std::int64_t size_bytes) const;
  /// Between `packed`, and an array whose first element is at `corner` in the dataspace. The one
  /// that is packed must be dense.
  void pack(const StridedView& from, const Dims& corner, std::byte* packed,
            std::int64_t bytes) const;
  void unpack(const std::byte* packed, const StridedView& to, const Dims& corner,
              std::int64_t bytes) const;
  const Dims& shape() const { return shape_; }

 private:
  Hid space_;
  SelectionType kind_;
  std::int64_t count_;
  Dims shape_;
  Box bounds_;
};

}  // namespace hetstage::hdf5
