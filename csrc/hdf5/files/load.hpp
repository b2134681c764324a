#pragma once

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

/// Gives the file the skeleton and the arrays of a version, as its close has left them, or else its
/// last flush, if there is a `log`. Returns false if they are gone.
bool load(File& file, const wire::StepName& version, const wire::FileLog& log);

/// Whether the ordinary file that such a version has left has only some of its datasets.
bool lacks_datasets_on_disk(const wire::StepName& version, const wire::FileLog& log);

/// For a SWMR reader, also after its writer has opened the file again. Returns whether there was a
/// newer state.
bool load_newer(File& file);

}  // namespace hetstage::hdf5
