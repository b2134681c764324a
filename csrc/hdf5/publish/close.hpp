#pragma once

// A file is published at its real close, which is that of the last object in it.

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

inline bool is_closed(const File& file) { return file.drivers.empty() && !file.mpio_object; }

/// Publishes and forgets the files that HDF5 has let go of. HDF5 keeps an id whose close fails, and
/// would use the freed object again; so a failure is printed, and fails the process when it ends.
void publish_closed_files();

/// Before the library ends: closes what the program has left open, while HDF5 can still be called.
void close_open_files();

/// From here on no file is published, as none can be trusted.
void note_failing_exit();
/// The last thing that the process does.
void end_process();

}  // namespace hetstage::hdf5
