#pragma once

// A program that has read all of one file's small datasets is likely to read all of the next's. So
// their gets are sent together at its open, and are answered while HDF5 is busy with the metadata.

#include <memory>

#include "hdf5/arrays/array.hpp"

namespace hetstage::hdf5 {

/// Sends the gets for a file that has been opened for reading. They last as long as the result, or
/// until the next call.
std::shared_ptr<const void> prefetch(const std::vector<StoredArray>& arrays);

/// Returns false if these elements have not been prefetched.
bool take_prefetched(const ElementSource& from, const Hyperslab& what, const StridedView& to);

}  // namespace hetstage::hdf5
