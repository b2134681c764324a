#pragma once

// Parallel HDF5 allocates all chunks of a dataset early, and marks its header so. Ranks that later
// extend or fill a dataset without that mark each allocate the same place, and overwrite each other
// with no error. A skeleton must hold no chunks, and no call of HDF5 sets the mark afterwards, so
// it is set in the file's bytes, as the HDF5 File Format Specification lays them out.

#include "hdf5/library.hpp"

namespace hetstage::hdf5 {

/// Whether parallel HDF5 would allocate the chunks of a dataset with this creation list early.
bool has_early_chunks_in_parallel(Hid creation);

/// For the dataset at `address` of a file that HDF5 does not have open, and that has no user block.
/// If it has no chunks yet, the next write allocates all.
void mark_as_allocated_early(int fd, Size address);

}  // namespace hetstage::hdf5
