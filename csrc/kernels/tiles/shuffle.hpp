#pragma once

#include <optional>
#include <vector>

#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {

/// Fills a tile with byte shuffles. They suit tiles with one long axis and little else, such as
/// records and arrays of shape (N, 3), and do not care about sizes of elements or gaps.
class Shuffler {
 public:
  /// Nothing if the tile is not of that kind, or if it is cheaper to move its elements one by one.
  /// `tile_strides` are the buffer's. `isa` must outlive the result.
  static std::optional<Shuffler> plan(const Output& output, const Dims& shape, const Dims& tile,
                                      const Dims& tile_strides, const Isa& isa);

  /// What a cache line of the buffer costs.
  std::int64_t steps_per_line() const { return steps_per_line_; }

  /// A shuffle loads whole vectors, so it cannot take the tiles at either end of a source.
  bool can_read(const std::byte* const* sources) const;

  void operator()(std::byte* buffer, const std::byte* const* sources, Prefetcher& prefetcher) const;

 private:
  struct Addresses {
    std::uintptr_t lowest, highest;
  };

  const Isa* isa_ = nullptr;
  std::vector<ShuffleStep> steps_;
  std::int64_t period_ = 0, extent_ = 0, to_stride_ = 0, steps_per_line_ = 0;
  std::vector<Addresses> readable_;  ///< For each part: where a tile may start.
};

/// How many strides make a whole number of `bytes`, a power of two.
std::int64_t period_of(std::int64_t stride, std::int64_t bytes);

}  // namespace hetstage::kernels
