#include "kernels/elements.hpp"

#include <cstdlib>
#include <cstring>

#include "kernels/axes.hpp"
#include "kernels/copy_bytes.hpp"

namespace hetstage::kernels {
namespace {

/// How many elements are moved without a branch, and so how many source rows a transposing loop
/// reads side by side: what an L1 cache set holds.
constexpr std::int64_t strip = 8;

/// An element of `Move` bytes, or if not `Exact` of up to twice that.
template <int Move, bool Exact>
void move_element(std::byte* to, const std::byte* from, std::int64_t bytes) {
  std::memcpy(to, from, Move);
  if constexpr (!Exact) std::memcpy(to + bytes - Move, from + bytes - Move, Move);
}

/// An element of at least a cache line.
[[gnu::always_inline]] inline void move_long_element(std::byte* to, const std::byte* from,
                                                     std::int64_t bytes, Prefetcher& ahead) {
  if (ahead.pace == 0) return copy_bytes(to, from, bytes);
  const auto last = bytes - line_bytes;
  for (std::int64_t done = 0; done < last; done += line_bytes) {
    ahead.advance_by(line_bytes);
    std::memcpy(to + done, from + done, line_bytes);
  }
  ahead.advance_by((bytes - 1) % line_bytes + 1);
  std::memcpy(to + last, from + last, line_bytes);
}

}  // namespace

ElementLoop::ElementLoop(const Dims& shape, const Dims& to_strides, const Dims& from_strides,
                         std::int64_t element_bytes)
    : element_bytes_(element_bytes) {
  const auto add = [&](std::int64_t extent, std::int64_t to_stride, std::int64_t from_stride) {
    shape_.push_back(extent);
    to_strides_.push_back(to_stride);
    from_strides_.push_back(from_stride);
  };
  add(shape[0], to_strides[0], from_strides[0]);
  for (const auto axis : fastest_first(from_strides)) {
    if (axis != 0 && shape[axis] > 1) add(shape[axis], to_strides[axis], from_strides[axis]);
  }
  if (shape_.size() == 1) add(1, 0, from_strides[0]);
}

template <int Move, bool Exact>
[[gnu::flatten]] void ElementLoop::run(std::byte* to, const std::byte* from,
                                       Prefetcher& prefetcher) const {
  // Copies in registers: a store through std::byte could change any member.
  const auto bytes = Exact && Move > 0 ? Move : element_bytes_;
  const auto inner = shape_[0], outer = shape_[1];
  const auto to_inner = to_strides_[0], to_outer = to_strides_[1];
  const auto from_inner = from_strides_[0], from_outer = from_strides_[1];
  auto ahead = prefetcher;

  const auto move_strip = [&](std::byte* target, const std::byte* source, std::int64_t count) {
    if constexpr (Move > 0) ahead.advance_by(count * bytes);
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i, target += to_inner, source += from_inner) {
      if constexpr (Move > 0) {
        move_element<Move, Exact>(target, source, bytes);
      } else {
        move_long_element(target, source, bytes, ahead);
      }
    }
  };
  // Where the next element will overwrite the excess, one wider move does for two.
  const bool may_overshoot =
      !Exact && Move < lane_bytes && to_inner == bytes && from_outer >= bytes;
  const auto overshoot_strip = [&](std::byte* target, const std::byte* source) {
    ahead.advance_by(strip * bytes);
#pragma GCC unroll 8
    for (std::int64_t i = 1; i < strip; ++i, target += to_inner, source += from_inner) {
      std::memcpy(target, source, 2 * Move);
    }
    move_element<Move, Exact>(target, source, bytes);
  };
  const auto whole = inner - inner % strip;
  const bool transposes = std::abs(from_outer) < std::abs(from_inner);
  for_each_offset(shape_, to_strides_, from_strides_, 2, [&](auto to_offset, auto from_offset) {
    const auto move = [&](std::int64_t i, std::int64_t j, std::int64_t count) {
      move_strip(to + to_offset + i * to_inner + j * to_outer,
                 from + from_offset + i * from_inner + j * from_outer, count);
    };
    if (transposes) {
      for (std::int64_t i = 0; i < whole; i += strip) {
        std::int64_t j = 0;
        for (; may_overshoot && j + 1 < outer; ++j) {
          overshoot_strip(to + to_offset + i * to_inner + j * to_outer,
                          from + from_offset + i * from_inner + j * from_outer);
        }
        for (; j < outer; ++j) move(i, j, strip);
      }
    } else {
      for (std::int64_t j = 0; j < outer; ++j) {
        for (std::int64_t i = 0; i < whole; i += strip) move(i, j, strip);
      }
    }
    if (whole == inner) return;
    for (std::int64_t j = 0; j < outer; ++j) move(whole, j, inner - whole);
  });
  prefetcher = ahead;
}

void ElementLoop::operator()(std::byte* to, const std::byte* from, Prefetcher& prefetcher) const {
  const auto bytes = element_bytes_;
  if (bytes == 1) return run<1, true>(to, from, prefetcher);
  if (bytes == 2) return run<2, true>(to, from, prefetcher);
  if (bytes == 3) return run<2, false>(to, from, prefetcher);
  if (bytes == 4) return run<4, true>(to, from, prefetcher);
  if (bytes < 8) return run<4, false>(to, from, prefetcher);
  if (bytes == 8) return run<8, true>(to, from, prefetcher);
  if (bytes < 16) return run<8, false>(to, from, prefetcher);
  if (bytes == 16) return run<16, true>(to, from, prefetcher);
  if (bytes <= 32) return run<16, false>(to, from, prefetcher);
  if (bytes <= 64) return run<32, false>(to, from, prefetcher);
  run<0, true>(to, from, prefetcher);
}

void copy_unplanned(const SimpleCopy& copy) {
  const auto& [to, from, shape, element_bytes] = copy;
  Prefetcher none;
  ElementLoop(shape, to.strides, from.strides, element_bytes)(to.data, from.data, none);
}

}  // namespace hetstage::kernels
