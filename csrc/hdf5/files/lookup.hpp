#pragma once

// Which version a read-only open gets.

#include "hdf5/service/settings.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

/// Waits while a writer has the file open, unless that is for SWMR and the reader is `live`. Waits
/// for a file that is not there only if it is `expected`. With neither a write nor variables, the
/// path is to be treated as any other. Throws if a writer fails or the time runs out.
wire::FileReply find_version(const StagedPath& name, bool expected, bool live);

/// Whether an open would get a version at once, even if nothing is at the path.
bool has_version(const StagedPath& name);

/// Has the service list the file at the path, if version 1 of the formats has staged that.
void adopt_old_file(const StagedPath& name);

}  // namespace hetstage::hdf5
