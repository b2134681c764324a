#pragma once

#include "storage/paging/drivers/driver.hpp"

namespace hetstage::paging {

/// Writes those units of a range that differ from `original`. The others keep what the storage has,
/// which another process may have changed since `original` was read.
void write_differences(Driver& driver, Range range, const std::byte* original,
                       const std::byte* now);

}  // namespace hetstage::paging
