#pragma once

// The directory of a put of local blocks: a stored DirectoryEntry for each, one after another. The
// put has their elements in the same order. If there are several, each is dense and in C order.

#include "wire/codec.hpp"

namespace hetstage::client {

/// Who put a block, and which of that rank's blocks in the step it is.
struct BlockOrigin {
  std::string task;
  int rank = 0;
  std::int64_t index = 0;
  HETSTAGE_FIELDS(task, rank, index)
};

/// A stored format.
struct DirectoryEntry {
  Dims shape;
  std::string attrs;                  ///< A JSON object, or empty.
  std::optional<BlockOrigin> origin;  ///< In a replay, that of the block that was archived.
  HETSTAGE_FIELDS(shape, attrs, origin)
};

/// Up to this size, a request of its own would cost a block several times its copy.
inline constexpr std::int64_t max_small_block_bytes = 64 << 10;

/// A block of one value is stored as one row.
inline Dims stored_shape(const Dims& shape) { return shape.empty() ? Dims{1} : shape; }

}  // namespace hetstage::client
