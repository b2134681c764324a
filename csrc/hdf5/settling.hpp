#pragma once

#include "hdf5/listing.hpp"

namespace hetstage::hdf5 {

/// Before the ordinary file is replaced: stages what must not stay in it alone.
void restage(const std::vector<Listed>& datasets);

/// Leaves each dataset as one step of the variable `FILE/PATH`, or in the mode `file` on disk
/// alone, and frees all else that this writer has put. Only those are copied that were renamed,
/// cut, or overwritten since an earlier close.
std::vector<StoredArray> bring_together(File& file, const std::vector<Listed>& datasets);

/// Frees what this writer has put, but for the variables that are `staying`.
void discard_puts(const File& file, const std::set<std::string>& staying = {});

}  // namespace hetstage::hdf5
