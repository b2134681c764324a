#pragma once

namespace hetstage::hdf5 {

/// Ends the process if `library` is a libhdf5 that knows no connectors. It would write ordinary
/// files that no reader is told of, and read those that an earlier run has left.
void refuse_old_release(const char* library);

}  // namespace hetstage::hdf5
