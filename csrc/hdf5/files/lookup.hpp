#pragma once

// Which version a read-only open gets.

#include "hdf5/service/settings.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

/// Waits while a writer has the file open, unless both use SWMR (`live`). Waits for a missing file
/// only if it is `expected`. A reply with no write and no variables means that HDF5 is to open the
/// path itself. Throws if a writer fails or the time runs out.
wire::FileReply find_version(const StagedPath& name, bool expected, bool live);

/// Whether an open would get a version at once, even if nothing is at the path.
bool has_version(const StagedPath& name);

/// Registers the file at the path with the service, if it was staged in version 1 of the formats.
void import_v1_file(const StagedPath& name);

}  // namespace hetstage::hdf5
