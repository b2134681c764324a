#pragma once

// Virtual datasets. HDF5 reads their sources past any connector, and would get only the fill values
// of a skeleton, so the connector follows the mappings itself.

#include "hdf5/datasets/dataset.hpp"

namespace hetstage::hdf5 {

/// Whether the selection may reach staged elements, through any number of virtual datasets.
bool maps_staged_data(const Dataset& dataset, Hid file_space = space_all);

/// For a virtual dataset that is about to be made in `parent`. Throws if it will be in an ordinary
/// file and a source will not: a program without the connector might read fill values.
void check_sources_will_be_on_disk(const File* file, void* parent, int id_type, Hid creation);

/// Throws if HDF5 would work out the dataset's extent from staged files, which it cannot read.
void check_extent_is_known(const Dataset& dataset);

/// Reads or writes a dataset of any layout.
void transfer_any(const Dataset& dataset, const IoRequest& request, bool writes);

}  // namespace hetstage::hdf5
