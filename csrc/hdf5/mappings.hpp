#pragma once

// Virtual datasets. HDF5 reads their sources past any connector, and would get only the fill values
// of a skeleton, so the connector follows the mappings itself.

#include "hdf5/dataset.hpp"

namespace hetstage::hdf5 {

bool maps_staged_files(const Dataset& dataset);

/// Throws if HDF5 would work out the dataset's extent from staged files, which it cannot read.
void check_extent_is_known(const Dataset& dataset);

/// Reads a dataset of any layout.
void read_any(const Dataset& dataset, const Request& request);

}  // namespace hetstage::hdf5
