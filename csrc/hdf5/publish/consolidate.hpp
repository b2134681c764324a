#pragma once

#include "hdf5/datasets/dataset_list.hpp"

namespace hetstage::hdf5 {

/// Before the ordinary file is replaced: stages the elements, if some are only there.
void restage(Array& array);

/// Has each dataset be one step of the variable `FILE/PATH`, or in the mode `file` on disk alone,
/// once the service has made the `changes`, which also free all else that this writer has put. Only
/// those are copied that were cut, or overwritten in part since a flush or an earlier close.
std::vector<StoredArray> consolidate_datasets(File& file,
                                              const std::vector<ListedDataset>& datasets,
                                              wire::FileChanges& changes);

}  // namespace hetstage::hdf5
