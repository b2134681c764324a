#pragma once

// H5T_STD_REF from ranks that write a file together. Such a reference is a handle in memory, so it
// is staged as its object's address, which is the same in every rank's skeleton; 0 stands for null.

#include <span>

#include "hdf5/arrays/transfer.hpp"
#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

bool is_standard_reference(Hid type);

/// For the references that a write selects, in order. Throws unless all are to objects of `file`.
std::vector<Size> addresses_of(const IoRequest& request, const File& file);

/// Writes references to a selection of a dataset, in whose file the addresses are.
void write_references(Hid dataset, Hid file_space, std::span<const Size> addresses);

}  // namespace hetstage::hdf5
