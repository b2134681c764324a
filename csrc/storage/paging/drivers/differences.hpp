#pragma once

#include <vector>

#include "storage/paging/drivers/driver.hpp"

namespace hetstage::paging {

/// Consecutive segments of a map, each as it was before the program changed it and as it is now.
struct Differences {
  struct Segment {
    Range range;
    const std::byte* original;
    const std::byte* now;
  };

  std::vector<Segment> segments;
  std::size_t element_bytes;  ///< An element differs as a whole, or not at all.

  /// Visits each longest run of changed elements, with its present bytes.
  void for_each_run(const std::function<void(Range, const std::byte* now)>& visit) const;
};

/// Writes only the changed elements. The others keep what the storage has, which another process
/// may have written since the originals were read.
void write_differences(Driver& driver, const Differences& differences);

}  // namespace hetstage::paging
