#pragma once

// A flush publishes what has changed since the last, while the file stays open.

#include "hdf5/datasets/dataset_list.hpp"

namespace hetstage::hdf5 {

/// One of HDF5's operations, on the object `at`.
using NativeCall = std::function<Status()>;

/// H5Fflush, or with `alone` the flush of one object. Collective.
Status flush(const NativeObject& at, bool alone, const NativeCall& natively);
/// With this operation a writer begins SWMR, so that readers may follow it.
Status begin_swmr(const NativeObject& at, const NativeCall& natively);
/// A refresh of one object.
Status refresh(const NativeObject& at, const NativeCall& natively);

/// Collective, as a file that has been flushed is closed.
void gather_last_writes(File& file);
/// For the close of a flushed file, whose datasets are now `stored`. Adds a last step for
/// followers. If variables are renamed, also logs the final state, in case the writer dies before
/// it has published that.
void log_close(File& file, const std::vector<ListedDataset>& datasets,
               const std::vector<StoredArray>& stored, wire::FileChanges& changes);

}  // namespace hetstage::hdf5
