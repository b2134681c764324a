#pragma once

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

/// Fills an empty skeleton with a dataset PATH for each variable `FILE/PATH` that a program has put
/// without HDF5. Each has its step as the attribute "step".
void build_variable_file(File& file, const std::vector<ElementSource>& variables);

}  // namespace hetstage::hdf5
