#pragma once

// What a server has its movers do. They are other processes, so it names places and not addresses.

#include <cstring>

#include "kernels/copy.hpp"
#include "server/core/ids.hpp"

namespace hetstage::server {

/// Bytes of the receiver's space.
struct ByteRange {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  HETSTAGE_FIELDS(offset, bytes)
};

/// The elements of a chunk that goes through a buffer, in which they have no gaps.
struct Packing {
  Dims shape;
  std::int64_t item_bytes = 1;
  Dims strides;  ///< In the segment.
  Dims buffer_strides;
  HETSTAGE_FIELDS(shape, item_bytes, strides, buffer_strides)
};

/// One MPI message of a transfer.
struct Chunk {
  ByteRange range;
  std::int64_t offset = 0;         ///< Of its first element, in the transfer's segment.
  std::optional<Packing> packing;  ///< If none, MPI is given the segment's own bytes.
  HETSTAGE_FIELDS(range, offset, packing)

  /// Copies its elements from the segment to a buffer of `range.bytes`.
  void pack(const std::byte* segment, std::byte* buffer) const {
    if (!packing) return void(std::memcpy(buffer, segment + offset, range.bytes));
    const auto& [shape, item_bytes, strides, buffer_strides] = *packing;
    kernels::copy({buffer, buffer_strides}, {segment + offset, strides}, shape, item_bytes);
  }
  /// The receiver's elements never have gaps.
  void unpack(const std::byte* buffer, std::byte* segment) const {
    std::memcpy(segment + offset, buffer, range.bytes);
  }
};

/// Bytes that two servers exchange in bulk. Both sides name the same tag and ranges.
struct Transfer {
  std::uint64_t id = 0;
  NodeId peer = 0;
  std::uint64_t tag = 0;
  bool sending = false;
  wire::SegmentId segment = 0;
  std::vector<Chunk> chunks;
  HETSTAGE_FIELDS(id, peer, tag, sending, segment, chunks)
};

/// On the socket to a mover, a frame with id 0 is its share of a Transfer, and one with this id is
/// a NewSegment.
inline constexpr wire::RequestId mover_segment_id = 1;

/// From a mover: it has done its share of the transfer, or has failed for good.
struct MoverReport {
  std::uint64_t transfer = 0;
  std::string failure;
  HETSTAGE_FIELDS(transfer, failure)
};

}  // namespace hetstage::server
