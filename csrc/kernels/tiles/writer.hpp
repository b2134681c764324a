#pragma once

#include <optional>
#include <vector>

#include "kernels/elements.hpp"
#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {

/// Writes a tile from its buffer to the target. It also chooses the buffer's layout: rows that are
/// contiguous in the target, an odd number of cache lines apart, so that a column spreads over all
/// cache sets.
class TileWriter {
 public:
  /// `output` and `isa` must outlive this.
  TileWriter(const Output& output, const Dims& shape, const Dims& tile, const Isa& isa,
             bool streaming);

  const Dims& tile_strides() const { return strides_; }

  /// The memory that one thread needs, a multiple of a cache line. It starts as zeros.
  std::int64_t scratch_bytes() const { return buffer_offset_ + buffer_bytes_; }
  std::byte* buffer(std::byte* scratch) const { return scratch + buffer_offset_; }

  /// Writes the tile, but for tails that are held back.
  void operator()(std::byte* to, std::byte* scratch, Prefetcher& prefetcher) const;

  /// The same for the corner of the tile that has shape `box`.
  void operator()(std::byte* to, std::byte* scratch, const Dims& box, Prefetcher& prefetcher) const;

  /// Writes the tails that are still held back.
  void finish(std::byte* scratch) const;

 private:
  ElementLoop plain_loop(Dims box) const;

  const Output& output_;
  const Isa& isa_;
  std::size_t row_axes_ = 0;  ///< How many of the first axes make up a row.
  std::int64_t row_bytes_, pitch_bytes_, buffer_offset_ = 0, buffer_bytes_;
  Dims strides_;
  std::vector<std::int64_t> rows_;    ///< If they are streamed: where each starts in the target.
  std::optional<ElementLoop> plain_;  ///< If not.
};

}  // namespace hetstage::kernels
