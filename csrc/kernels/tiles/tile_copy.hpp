#pragma once

#include <vector>

#include "kernels/strategy.hpp"
#include "kernels/tiles/reader.hpp"
#include "kernels/tiles/writer.hpp"

namespace hetstage::kernels {

/// Any job, box by box through a buffer that stays in the cache, so that memory sees long runs on
/// both sides.
class TileCopy : public Strategy {
 public:
  /// `job` and `isa` must outlive this.
  TileCopy(const Job& job, const Isa& isa, bool streaming);

  std::int64_t count() const override { return product(grid_); }
  void run(std::int64_t first, std::int64_t last) const override;

 private:
  class Walk;

  const Job& job_;
  Dims tile_;
  Dims grid_;                            ///< The number of tiles along each axis.
  std::size_t line_axis_ = 0;            ///< The first axis that has several.
  std::vector<Prefetcher::Line> lines_;  ///< Empty unless the job is streamed.
  std::int64_t read_pace_ = 0, write_pace_ = 0;
  std::vector<TileReader> readers_;
  std::vector<TileWriter> writers_;
};

}  // namespace hetstage::kernels
