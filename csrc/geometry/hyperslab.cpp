#include "geometry/hyperslab.hpp"

#include <cstdlib>

namespace hetstage {

Box Hyperslab::bounds() const {
  Box box{first, first};
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    const auto last = first[axis] + (count[axis] - 1) * step[axis];
    box.lo[axis] = std::min(first[axis], last);
    box.hi[axis] = std::max(first[axis], last) + 1;
  }
  return box;
}

std::optional<Hyperslab> Hyperslab::within(const Box& box) const {
  Hyperslab part = *this;
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    // How far the box's near and far faces are from `first`, in the direction of travel.
    const bool forward = step[axis] > 0;
    const auto near = forward ? box.lo[axis] - first[axis] : first[axis] - (box.hi[axis] - 1);
    const auto far = near + (box.hi[axis] - box.lo[axis]);
    const auto elements_before = [&, pace = std::abs(step[axis])](std::int64_t distance) {
      return distance <= 0 ? 0 : std::min(count[axis], (distance + pace - 1) / pace);
    };
    const auto skipped = elements_before(near);
    part.count[axis] = elements_before(far) - skipped;
    if (part.count[axis] <= 0) return std::nullopt;
    part.first[axis] += skipped * step[axis];
    part.at[axis] += skipped;
  }
  return part;
}

std::int64_t Hyperslab::offset_in(const Box& box, const Dims& strides) const {
  return dot(Box{box.lo, first}.shape(), strides);
}

Dims Hyperslab::strides_in(Dims strides) const {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= step[axis];
  return strides;
}

Hyperslab hyperslab_of(const Box& box) {
  return {box.lo, Dims(box.ndim(), 1), box.shape(), Dims(box.ndim())};
}

}  // namespace hetstage
