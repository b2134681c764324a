#pragma once

// Reads of datasets in the mode `file`, whose elements are only in the ordinary file.

#include "hdf5/service/stage_calls.hpp"

namespace hetstage::hdf5 {

/// The inode, size and time of the file at `path`, which differ after any change or replacement.
std::string identity_of(const std::string& path);

/// Throws if the file has been replaced or changed.
void read_from_disk(const OnDisk& from, const Hyperslab& what, const StridedView& to);

}  // namespace hetstage::hdf5
