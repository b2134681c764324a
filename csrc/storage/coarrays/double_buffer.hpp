#pragma once

#include <array>

#include "storage/coarrays/digest.hpp"
#include "storage/coarrays/folder.hpp"

namespace hetstage::coarrays {

/// The digests of the segments of some memory.
using Digests = std::vector<std::uint64_t>;

Digests digests(Bytes memory, std::size_t segment_bytes);

/// A coarray's two copies on storage. The checkpoint's is never written to.
struct DoubleBuffer {
  Entry entry;
  std::unique_ptr<storage::Extent> extent;
  /// What each copy holds; empty where that is not known.
  std::array<Digests, 2> held;

  /// Reads the checkpoint's copy. Throws if it is not what was written.
  void load(Bytes memory);
  /// Makes `entry` describe `memory`: unless it has just that, writes the segments in which the
  /// other copy differs. They are durable after `extent->sync()`. Returns whether it wrote.
  bool store(Bytes memory, Digests now);
};

}  // namespace hetstage::coarrays
