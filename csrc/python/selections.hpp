#pragma once

#include "geometry/selection.hpp"
#include "python/arrays.hpp"

namespace hetstage::python {

/// Overwrites `items` with a NumPy basic index; None is the whole array. Raises TypeError for any
/// other index.
void read_index(std::vector<IndexItem>& items, py::handle box);

/// A slice for each axis, which picks the lattice's elements unless a halo wraps.
py::tuple slices_of(const Hyperslab& hyperslab);

}  // namespace hetstage::python
