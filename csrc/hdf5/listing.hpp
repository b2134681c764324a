#pragma once

// The staged datasets of a file that is being closed.

#include "hdf5/file.hpp"

namespace hetstage::hdf5 {

struct Listed {
  Size address;
  std::string path;  ///< Empty if it has none.
  Array* array = nullptr;
  Mode mode = Mode::memory;
  Dims shape;
  bool is_fixed = true;
};

/// The datasets that links lead to from `top`, each by one path from there, after a "/".
std::vector<Listed> datasets_below(Hid top);

/// Those with elements that any rank has staged. Notes in `file` which others are lost, and moves
/// references into the skeleton, where alone they have a meaning.
std::vector<Listed> staged_datasets(File& file);

/// `into` is an open skeleton, or a copy of it.
void write_elements(const Listed& dataset, Hid into);

}  // namespace hetstage::hdf5
