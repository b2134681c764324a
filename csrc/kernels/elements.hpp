#pragma once

#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {

/// Copies one element at a time. Takes any strides and sizes, and suits what fits in the cache.
class ElementLoop {
 public:
  /// Axis 0 should be the target's fastest.
  ElementLoop(const Dims& shape, const Dims& to_strides, const Dims& from_strides,
              std::int64_t element_bytes);

  void operator()(std::byte* to, const std::byte* from, Prefetcher& prefetcher) const;

 private:
  template <int Move, bool Exact>
  void run(std::byte* to, const std::byte* from, Prefetcher& prefetcher) const;

  Dims shape_, to_strides_, from_strides_;  ///< At least two axes, innermost loop first.
  std::int64_t element_bytes_;
};

/// Does all of a copy with an ElementLoop, which needs no plan and allocates nothing.
void copy_unplanned(const SimpleCopy& copy);

}  // namespace hetstage::kernels
