#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/matrix.hpp"
#include "kernels/simd/isa.hpp"
#include "kernels/strategy.hpp"

namespace hetstage::kernels {

/// A large job as transpositions of panels, straight from memory to memory. The fastest strategy,
/// if the job's matrix has rows and columns of some length.
class PanelCopy : public Strategy {
 public:
  /// Null if the job is not of that kind. `job` and `isa` must outlive the result.
  static std::unique_ptr<PanelCopy> plan(const Job& job, const Isa& isa, unsigned threads);

  std::int64_t count() const override { return product(grid_); }
  void run(std::int64_t first, std::int64_t last) const override;

 private:
  /// The rows or the columns of a panel.
  struct Side {
    std::vector<std::int64_t> offsets;    ///< Where each starts, in the largest panel.
    bool aligned = true;                  ///< All offsets are whole cache lines.
    std::optional<std::size_t> cut_axis;  ///< The slowest, if several panels share it.
  };

  PanelCopy(const Job& job, const Isa& isa, Matrix matrix);

  /// A side of about `wanted` elements, from the first of `axes`.
  Side cut(const Dims& axes, const Dims& strides, std::span<const std::int64_t> fields,
           std::int64_t wanted);

  /// How many of the side's offsets the panel at `index` has. Moves `corner` along the cut axis.
  std::int64_t locate(const Side& side, const Dims& index, Dims& corner) const;

  const Job& job_;
  const Isa& isa_;
  Matrix matrix_;
  Dims grid_;  ///< The number of panels along each axis.
  Side rows_, columns_;
  std::int64_t next_column_ = 0;
};

}  // namespace hetstage::kernels
