#pragma once

// Private. A copy as a matrix of words, cut into one tile for each team of threads. C++17.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace hetstage::detail {

inline constexpr int max_dims = 16;

/// A copy between two arrays that do not overlap and are not empty. Strides are in bytes.
struct Copy {
  void* to;
  const void* from;  ///< Null to write zeros.
  int ndim;
  const std::int64_t* shape;
  const std::int64_t* to_strides;
  const std::int64_t* from_strides;
  std::int64_t element_bytes;
};

/// 1, 2, 4, 8 or 16: the elements of both arrays consist of aligned words of so many bytes.
inline int widest_word(const Copy& copy) {
  std::uint64_t bits = 16 | copy.element_bytes | reinterpret_cast<std::uintptr_t>(copy.to) |
                       reinterpret_cast<std::uintptr_t>(copy.from);
  for (int axis = 0; axis < copy.ndim; ++axis) {
    bits |= copy.to_strides[axis] | copy.from_strides[axis];
  }
  return static_cast<int>(bits & (~bits + 1));
}

struct Axis {
  std::int64_t extent, to_stride, from_stride;
};

/// Some axes, fastest first, taken as one long axis. Plain data, which a device can take.
struct Side {
  int ndim = 0;
  int tile_bits = 0;  ///< A tile has `1 << tile_bits` of its positions.
  std::int64_t count = 1;
  Axis axes[max_dims + 1] = {};  ///< One more than an array has, for the words of an element.

  void append(const Axis& axis) {
    axes[ndim++] = axis;
    count *= axis.extent;
  }

  int bits_to_hold() const {
    int bits = 0;
    while ((count - 1) >> bits) ++bits;
    return bits;
  }

  std::int64_t tiles() const { return ((count - 1) >> tile_bits) + 1; }
};

struct Tiling {
  char* to;
  const char* from;
  int word_bytes;
  bool transposes;  ///< The source is fastest along the columns.
  Side rows;        ///< The target's fastest axes.
  Side columns;     ///< The others, the source's fastest first.

  explicit Tiling(const Copy& copy)
      : to(static_cast<char*>(copy.to)),
        from(static_cast<const char*>(copy.from)),
        word_bytes(widest_word(copy)) {
    choose_sides(copy);
    // Square if both sides allow it. Their offsets take scratch memory too, so neither is huge.
    constexpr int most_side_bits = 10;
    const int bits = !transposes || word_bytes <= 4 ? 12 : word_bytes == 8 ? 11 : 10;
    const int row_bits = std::max(transposes ? (bits + 1) / 2 : 8, bits - columns.bits_to_hold());
    rows.tile_bits = std::min({row_bits, rows.bits_to_hold(), most_side_bits});
    columns.tile_bits = std::min({bits - rows.tile_bits, columns.bits_to_hold(), most_side_bits});
  }

 private:
  void choose_sides(const Copy& copy) {
    Axis axes[max_dims];
    Axis *next = axes, *end = axes;
    for (int axis = 0; axis < copy.ndim; ++axis) {
      if (copy.shape[axis] == 1) continue;
      *end++ = {copy.shape[axis], copy.to_strides[axis], copy.from_strides[axis]};
    }
    const auto by = [](std::int64_t Axis::* stride) {
      return [stride](const Axis& a, const Axis& b) {
        return std::abs(a.*stride) < std::abs(b.*stride);
      };
    };
    std::stable_sort(next, end, by(&Axis::to_stride));
    Axis* const source_fastest = std::min_element(next, end, by(&Axis::from_stride));
    const std::int64_t words = copy.element_bytes / word_bytes;
    transposes = words == 1 && source_fastest != next;

    constexpr std::int64_t enough_rows = 256;  // Then whole warps find work along them.
    if (words > 1) rows.append({words, word_bytes, word_bytes});
    while (next != (transposes ? source_fastest : end) && rows.count < enough_rows) {
      rows.append(*next++);
    }
    std::stable_sort(next, end, by(&Axis::from_stride));
    while (next != end) columns.append(*next++);
  }
};

}  // namespace hetstage::detail
