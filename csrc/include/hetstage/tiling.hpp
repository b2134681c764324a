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
  std::int64_t count = 1;
  Axis axes[max_dims + 1] = {};  ///< One more than an array has, for the words of an element.

  void append(const Axis& axis) {
    axes[ndim++] = axis;
    count *= axis.extent;
  }
};

struct Tiling {
  /// A thread takes `batch` words at a time, or `few` where no more than those are left.
  static constexpr int batch = 16, few = 4;
  static constexpr int sector_bytes = 32, line_bytes = 256;

  char* to;
  const char* from;
  int word_bytes;
  bool transposes;  ///< The source is fastest along the columns.
  Side rows;        ///< The target's fastest axes.
  Side columns;     ///< The others, the source's fastest first.
  int height = 1;   ///< The rows of a tile.
  int width = 1;
  /// A GPU is slow to write a part of a sector. If the target's columns start anywhere within one,
  /// a tile moves each of its own up to a sector's start, and so needs so many rows before its
  /// first.
  int lead = 0;
  /// The first tile has so many columns fewer, and the others then start with a line of the source.
  /// A Kokkos view starts in the middle of one.
  int shift = 0;
  unsigned row_tiles = 1;
  unsigned column_tiles = 1;
  /// Tiles are taken row by row within bands of so many columns of them. Narrow bands keep tiles
  /// that share a cache line close in time; where none do, wide ones make longer reads.
  unsigned band = 1;
  int padded_height = 0;  ///< With the lead, and in whole batches.
  int padded_width = 0;

  explicit Tiling(const Copy& copy)
      : to(static_cast<char*>(copy.to)),
        from(static_cast<const char*>(copy.from)),
        word_bytes(widest_word(copy)) {
    choose_sides(copy);
    // Square, and within 48 KiB of scratch memory. A short side leaves room for the other.
    constexpr std::int64_t longest = 512;
    const int side = word_bytes < 4 ? 128 : word_bytes < 16 ? 64 : 32;
    const int area = side * side;
    const auto most_rows =
        std::clamp<std::int64_t>(area / columns.count, transposes ? side : 256, longest);
    if (transposes && rows.count > most_rows && splits_sectors()) lead = sector_bytes / word_bytes;

    // Tiles of equal height, and no sliver at the end.
    const int unit = sector_bytes / word_bytes;
    const auto all_rows = rows.count + std::max(lead - 1, 0);
    const auto even = divide_up(all_rows, divide_up(all_rows, most_rows - lead));
    height = static_cast<int>(std::min(divide_up(even, unit) * unit, all_rows));
    padded_height = padded(height + lead);
    while (width < longest && 2 * width * padded_height <= area) width *= 2;
    width = static_cast<int>(std::min<std::int64_t>(width, columns.count));
    padded_width = padded(width);
    row_tiles = static_cast<unsigned>(divide_up(all_rows, height));
    const bool in_lines = transposes && has_whole_lines(copy);
    if (in_lines) shift = reinterpret_cast<std::uintptr_t>(from) % line_bytes / word_bytes % width;
    column_tiles = static_cast<unsigned>(divide_up(columns.count + shift, width));
    if (in_lines) band = std::min(column_tiles, 1024u);
  }

 private:
  static std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

  static int padded(int count) {
    const int whole = (count - 1) / batch * batch;
    return whole + (count - whole > few ? batch : few);
  }

  static bool has_whole_lines(const Copy& copy) {
    const auto is_whole = [&](std::int64_t stride) {
      return stride == copy.element_bytes || stride % line_bytes == 0;
    };
    return std::all_of(copy.to_strides, copy.to_strides + copy.ndim, is_whole) &&
           std::all_of(copy.from_strides, copy.from_strides + copy.ndim, is_whole);
  }

  /// Whether the target's columns have no gaps, and some do not start with a sector.
  bool splits_sectors() const {
    std::int64_t dense = word_bytes;
    for (int axis = 0; axis < rows.ndim; dense *= rows.axes[axis++].extent) {
      if (rows.axes[axis].to_stride != dense) return false;
    }
    auto bits = reinterpret_cast<std::uintptr_t>(to);
    for (int axis = 0; axis < columns.ndim; ++axis) bits |= columns.axes[axis].to_stride;
    return bits % sector_bytes != 0;
  }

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
