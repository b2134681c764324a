#pragma once

#include <optional>
#include <vector>

#include "kernels/elements.hpp"
#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"
#include "kernels/tiles/shuffle.hpp"

namespace hetstage::kernels {

/// Reads a tile from an output's sources into a buffer, in the target's order. All tiles have one
/// shape, so the vector loops' tables are made once.
class TileReader {
 public:
  /// `tile_strides` are the buffer's. `output` and `isa` must outlive this.
  TileReader(const Output& output, const Dims& shape, const Dims& tile, const Dims& tile_strides,
             const Isa& isa);

  /// `sources` has the tile's first element in each part. Bytes that no part supplies are either
  /// left alone or zeroed.
  void operator()(std::byte* buffer, const std::byte* const* sources, Prefetcher& prefetcher) const;

 private:
  bool plan_transposition(const Dims& tile, const Dims& tile_strides, const Isa& isa);

  const Output& output_;
  // Three ways, of which the first that applies is taken.
  TileTransposer* transpose_ = nullptr;
  std::vector<std::int64_t> rows_, lanes_;
  std::int64_t lane_count_ = 0;
  std::optional<Shuffler> shuffler_;
  std::vector<ElementLoop> loops_;
};

}  // namespace hetstage::kernels
