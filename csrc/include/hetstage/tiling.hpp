// Private. Plans a copy for the kernel of tile_kernel.hpp. C++17.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "tile_kernel.hpp"

namespace hetstage::detail {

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

/// Its constants were chosen by measuring on an H100.

class Tiling {
 public:
  /// The default is within the 48 KiB that every NVIDIA GPU gives a team. With `may_pack`, bytes
  /// that share an aligned 8-byte word with the source's elements may be read too.
  explicit Tiling(const Copy& copy, int max_scratch_bytes = 47 << 10, bool may_pack = true) {
    plan_.store.data = static_cast<char*>(copy.to);
    plan_.load.data = static_cast<char*>(const_cast<void*>(copy.from));
    choose_sides(copy);
    const bool packs = may_pack && plan_.unit_bytes < 8 && plan_.element_units % 2 == 1 &&
                       copy.from && is_dense(plan_.load) && is_dense(plan_.store);
    plan_.word_bytes = packs ? 8 : plan_.unit_bytes;
    int tile_bytes = 32 << 10;
    do {
      choose_tile(tile_bytes / element_bytes());
      lay_out_scratch();
      tile_bytes -= tile_bytes / 4;
    } while (plan_.scratch_bytes > max_scratch_bytes);
    order_tiles();
  }

  const TilePlan& plan() const { return plan_; }

 private:
  using Count = long long;
  struct Axis {
    Count extent, to_stride, from_stride;
  };

  static constexpr int sector_bytes = 32, cache_line_bytes = 256;
  static constexpr int max_lines = 1024;

  static Count divide_up(Count a, Count b) { return (a + b - 1) / b; }
  static Count round_up(Count a, Count b) { return divide_up(a, b) * b; }
  static Count stride_of(const Pass& pass, Side side) {
    return is_linear(side) ? pass.axes[side.first_axis].stride : 0;
  }

  int element_bytes() const { return plan_.unit_bytes * plan_.element_units; }
  bool transposes() const { return !plan_.load.along_rows; }
  bool is_dense(const Pass& pass) const { return stride_of(pass, pass.along) == element_bytes(); }

  /// The bitwise or of the strides from one line to any other, which shows their alignment.
  static std::uintptr_t line_strides(const Pass& pass) {
    std::uintptr_t bits = 0;
    for (int axis = pass.across.first_axis; axis < pass.outer.end_axis; ++axis) {
      bits |= pass.axes[axis].stride;
    }
    return bits;
  }
  static bool is_aligned(const Pass& pass, int bytes) {
    return (reinterpret_cast<std::uintptr_t>(pass.data) | line_strides(pass)) % bytes == 0;
  }

  /// Appends a side to a pass' axes, and merges those that are contiguous in its array.
  static Side make_side(Pass& pass, int at, const Axis* begin, const Axis* end,
                        Count Axis::* stride) {
    Side side{at, at + 1, 1};
    pass.axes[at] = {1, 0};
    for (const Axis* axis = begin; axis != end; side.count *= axis++->extent) {
      Pass::Axis& last = pass.axes[side.end_axis - 1];
      if (axis == begin) last.stride = axis->*stride;
      if (last.extent * last.stride == axis->*stride) {
        last.extent *= axis->extent;
      } else {
        pass.axes[side.end_axis++] = {axis->extent, axis->*stride};
      }
    }
    return side;
  }

  /// The rows are the target's fastest axes, the columns the source's fastest of the rest, and any
  /// others are outer axes, with a matrix for each position.
  void choose_sides(const Copy& copy) {
    std::uintptr_t bits = 16 | copy.element_bytes | reinterpret_cast<std::uintptr_t>(copy.to) |
                          reinterpret_cast<std::uintptr_t>(copy.from);
    Axis axes[max_dims + 1];
    Axis *rows = axes + 1, *end = rows;
    for (int axis = 0; axis < copy.ndim; ++axis) {
      if (copy.shape[axis] == 1) continue;
      *end++ = {copy.shape[axis], copy.to_strides[axis], copy.from_strides[axis]};
      bits |= copy.to_strides[axis] | copy.from_strides[axis];
    }
    const auto by = [](Count Axis::* stride) {
      return
          [=](const Axis& a, const Axis& b) { return std::abs(a.*stride) < std::abs(b.*stride); };
    };
    std::sort(rows, end, by(&Axis::to_stride));
    Axis* const source_fastest = std::min_element(rows, end, by(&Axis::from_stride));

    plan_.unit_bytes = static_cast<int>(bits & (~bits + 1));
    const Count units = copy.element_bytes / plan_.unit_bytes;
    // A long element is a line in itself, and its units are just another axis.
    const bool transposes = source_fastest != rows && units <= 16;
    plan_.element_units = transposes ? static_cast<int>(units) : 1;
    while (plan_.element_units % 2 == 1 && plan_.inverse_units * plan_.element_units % 32 != 1)
      ++plan_.inverse_units;
    if (!transposes && units > 1) *--rows = {units, plan_.unit_bytes, plan_.unit_bytes};

    constexpr Count enough_rows = 256, enough_elements = 8192;
    Count count = 1;
    Axis* columns = rows;
    while (columns != (transposes ? source_fastest : end) && count < enough_rows) {
      count *= columns++->extent;
    }
    std::sort(columns, end, by(&Axis::from_stride));
    Axis* outer = columns;
    while (outer != end && (outer == columns || count < enough_elements ||
                            outer->from_stride == outer[-1].extent * outer[-1].from_stride)) {
      count *= outer++->extent;
    }

    const auto describe = [&](Pass& pass, bool along_rows, Count Axis::* stride) {
      const Axis *along[] = {rows, columns}, *across[] = {columns, outer};
      if (!along_rows) std::swap(along, across);
      pass.along_rows = along_rows;
      pass.along = make_side(pass, 0, along[0], along[1], stride);
      pass.across = make_side(pass, pass.along.end_axis, across[0], across[1], stride);
      pass.outer = make_side(pass, pass.across.end_axis, outer, end, stride);
    };
    describe(plan_.load, !transposes, &Axis::from_stride);
    describe(plan_.store, true, &Axis::to_stride);
  }

  /// A flat pass leaves no room to pad the lines, so an even length causes bank conflicts.
  bool suits_flat(const Pass& pass) const {
    const Count length = pass.along.count, bytes = length * element_bytes();
    return transposes() && bytes < 128 && length < 32 && (length % 2 == 1 || length <= 8) &&
           is_dense(pass) && stride_of(pass, pass.across) == bytes;
  }

  /// As many as a warp loads at once, counting the extra word of a line that starts within one.
  Count usual_columns() const {
    const int words = 32 - (is_aligned(plan_.load, plan_.word_bytes) ? 0 : 1);
    return std::max(words * 8 / element_bytes(), element_bytes() < 8 ? 16 : 512 / element_bytes());
  }

  void choose_tile(Count area) {
    Pass &load = plan_.load, &store = plan_.store;
    load.is_flat = suits_flat(load);
    store.is_flat = !load.is_flat && suits_flat(store);

    // Only a linear side can be cut into segments, and each line needs an entry in a table.
    const Count one_segment = team_size / plan_.element_units;
    Count max_rows = store.along.count, max_columns = store.across.count;
    const auto limit = [](Count& count, Count most) { count = std::min(count, most); };
    for (const Pass* pass : {&load, &store}) {
      if (!is_linear(pass->along)) limit(pass->along_rows ? max_rows : max_columns, one_segment);
      if (!pass->is_flat) limit(pass->along_rows ? max_columns : max_rows, max_lines);
    }
    const Count usual_width = transposes() ? usual_columns() : 4;
    limit(max_columns, std::max(usual_width, area / max_rows));
    limit(max_rows, area / max_columns);
    if (load.is_flat) max_columns = load.along.count;
    if (store.is_flat) max_rows = store.along.count;

    const int sector = sector_bytes / std::gcd(sector_bytes, element_bytes());
    const bool skews = transposes() && plan_.element_units % 2 == 1 && is_dense(store) &&
                       max_rows < store.along.count && max_rows >= sector &&
                       !is_aligned(store, sector_bytes);
    plan_.lead = skews ? sector : 0;
    // Tiles of equal size in whole sectors, with no sliver at the end.
    const auto even = [](Count all, Count most, int step) {
      if (most >= all || most < step) return static_cast<int>(std::min(all, most));
      return static_cast<int>(round_up(divide_up(all, divide_up(all, most - most % step)), step));
    };
    plan_.height = even(all_rows(), max_rows, sector);
    plan_.width =
        even(store.across.count, max_columns,
             is_aligned(load, sector_bytes) ? sector : plan_.word_bytes / plan_.unit_bytes);
  }

  /// Moving a column up leaves some of its rows to a further tile.
  Count all_rows() const { return plan_.store.along.count + std::max(plan_.lead - 1, 0); }

  /// Cuts lines into segments. They are counted in groups of as many elements as a word has units,
  /// because such a group is a whole number of words.
  void cut_lines(Pass& pass, Count length, Count lines, int alignment) const {
    const int packed = plan_.word_bytes / plan_.unit_bytes;
    pass.alignment = std::max(alignment, packed);
    if (pass.is_flat) length *= std::exchange(lines, 1);
    const bool starts_with_word =
        alignment > 1 || (is_aligned(pass, plan_.word_bytes) && length % packed == 0);
    const Count groups =
        divide_up(length + (starts_with_word && !pass.is_flat ? 0 : packed - 1), packed);
    // Unpadded lines of even length share few banks. Short segments spread a warp over the lines.
    const bool is_unpadded = (plan_.load.is_flat || plan_.store.is_flat) && !pass.is_flat;
    const int usual = is_unpadded && lines % 2 == 0 && packed > 2 ? 8 : 64;
    const Count most =
        is_linear(pass.along) ? std::max(usual / plan_.element_units, 8) / 8 * 8 : groups;
    const Count each =
        groups <= most ? groups : round_up(divide_up(groups, divide_up(groups, most)), 8);
    pass.segment_length = static_cast<int>(each * packed);
    pass.lines = static_cast<int>(lines);
    pass.segments = static_cast<int>(divide_up(groups, each) * lines);
  }

  void lay_out_scratch() {
    Pass &load = plan_.load, &store = plan_.store;
    const int rows = plan_.lead + plan_.height, columns = plan_.width, units = plan_.element_units;
    const int length = transposes() ? columns : rows, lines = transposes() ? rows : columns;
    cut_lines(load, length, lines, 1);
    cut_lines(store, plan_.height, columns, plan_.lead);

    // The first and last word of a line may hold this many units that are not the line's.
    const int excess = plan_.word_bytes / plan_.unit_bytes - 1;
    // An odd pitch spreads a column over all banks. A flat pass needs the array's own order.
    load.element_pitch = units * (store.is_flat ? rows : 1);
    load.line_pitch = units * (store.is_flat ? 1 : load.is_flat ? length : (length + excess) | 1);
    store.element_pitch = transposes() ? load.line_pitch : load.element_pitch;
    store.line_pitch = transposes() ? load.element_pitch : load.line_pitch;

    plan_.margin = excess * load.element_pitch;
    const int tile_units =
        (lines - 1) * load.line_pitch + (length - 1) * load.element_pitch + units;
    plan_.scratch_bytes = (load.segments + store.segments) * static_cast<int>(sizeof(Segment)) +
                          (tile_units + 2 * plan_.margin) * plan_.unit_bytes;
  }

  void order_tiles() {
    const Pass &load = plan_.load, &store = plan_.store;
    const bool in_cache_lines = transposes() && is_dense(load) && is_dense(store) &&
                                (line_strides(load) | line_strides(store)) % cache_line_bytes == 0;
    if (in_cache_lines && plan_.element_units == 1) {
      const auto bytes = reinterpret_cast<std::uintptr_t>(load.data) % cache_line_bytes;
      plan_.shift = static_cast<int>(bytes / element_bytes() % plan_.width);
    }
    plan_.row_tiles = static_cast<unsigned>(divide_up(all_rows(), plan_.height));
    plan_.column_tiles =
        static_cast<unsigned>(divide_up(store.across.count + plan_.shift, plan_.width));
    plan_.band = in_cache_lines ? std::min(plan_.column_tiles, 1024u) : 1;
    plan_.tiles = static_cast<unsigned>(store.outer.count) * plan_.row_tiles * plan_.column_tiles;
  }

  TilePlan plan_{};
};

template <class Type>
struct Tag {
  using type = Type;
};

/// Calls `run(Tag<TileCopy<Unit, Word>>())` with the kernel that a plan needs.
template <class Run>
void with_kernel(const TilePlan& plan, Run run) {
#define HETSTAGE_TRY(Unit, Word)                                          \
  if (plan.unit_bytes == sizeof(Unit) && plan.word_bytes == sizeof(Word)) \
    return run(Tag<TileCopy<Unit, Word>>());
  HETSTAGE_TILE_KERNELS(HETSTAGE_TRY)
#undef HETSTAGE_TRY
}

}  // namespace hetstage::detail
