#pragma once

// The staged datasets of a file that is being closed, or copied to disk.

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

struct ListedDataset {
  Size address;
  std::string path;  ///< Empty if it has none.
  Array* array = nullptr;
  Mode mode = Mode::memory;
  Dims shape;
  bool is_fixed = true;
};

/// The datasets that links lead to from `top`, each by one path from there, after a "/".
std::vector<ListedDataset> datasets_below(Hid top);

/// The datasets in which any rank has staged elements. Lists unreachable ones in `file` as lost,
/// and moves references into the skeleton, since they have no meaning outside it.
std::vector<ListedDataset> staged_datasets(File& file);

/// The same for a flush, from a `copy` of the skeleton. It changes nothing, and visits each.
std::vector<ListedDataset> arrays_in(
    File& file, Hid copy, const std::function<void(const ListedDataset&, Hid dataset)>& visit);

/// `into` is an open skeleton, or a copy of it.
void write_elements(const ListedDataset& dataset, Hid into);
/// Only these boxes, to a dataset of such a file.
void write_elements(const Array& array, std::vector<Box> boxes, Hid dataset);

}  // namespace hetstage::hdf5
