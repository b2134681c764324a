#pragma once

// HDF5's datatypes and hetstage's dtypes, each as the other. Both describe the same bytes.

#include <optional>

#include "hdf5/library/library.hpp"

namespace hetstage::hdf5 {

/// The dtype that h5py would show, or bare bytes where NumPy has no such type. None if elements
/// point into their file: variable-length data, and references. With `addresses`, those of the old
/// kind that are just an object's address count as bytes.
std::optional<std::string> dtype_for(Hid type, bool addresses = false);

bool has_references(Hid type);

/// The datatype that h5py would write. Throws if HDF5 has none.
Id datatype_for(const std::string& dtype);

}  // namespace hetstage::hdf5
