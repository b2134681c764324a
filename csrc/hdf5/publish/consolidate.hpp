#pragma once

#include "hdf5/datasets/dataset_list.hpp"

namespace hetstage::hdf5 {

/// Before the ordinary file is replaced: stages the elements, if some are only there.
void restage(Array& array);

/// Makes each dataset one step of the variable `FILE/PATH`, or in the mode `file` a reference to
/// the disk. Adds to `changes` the renames for that, and frees all else that this writer has put.
/// Copies only datasets that have shrunk, or been partly overwritten since a flush or an earlier
/// close.
std::vector<StoredArray> consolidate_datasets(File& file,
                                              const std::vector<ListedDataset>& datasets,
                                              wire::FileChanges& changes);

}  // namespace hetstage::hdf5
