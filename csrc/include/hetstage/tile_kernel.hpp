// Private. The GPU kernel that copies between any two layouts. C++17.
//
// The arrays are seen as a matrix whose rows are the target's fastest axes. A team of threads loads
// one tile of it into scratch memory in the source's order, and stores it in the target's, so that
// neighbouring threads always touch neighbouring addresses.
//
// tiling.hpp plans a copy. Kokkos runs the kernel through tiles.hpp, and hetstage's own library as
// PTX, for which NVRTC compiles this file. So it includes nothing. Run scripts/generate-ptx after a
// change.
#pragma once

#if defined(__CUDACC__) || defined(__HIPCC__)
#define HETSTAGE_DEVICE __host__ __device__ __forceinline__
#else
#define HETSTAGE_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define HETSTAGE_UNROLL _Pragma("unroll")
#define HETSTAGE_NO_UNROLL _Pragma("unroll 1")
#else
#define HETSTAGE_UNROLL
#define HETSTAGE_NO_UNROLL
#endif

namespace hetstage::detail {

inline constexpr int max_dims = 16;
inline constexpr int team_size = 256;
/// Teams for each multiprocessor. With more, the kernel would run out of registers.
inline constexpr int resident_teams = 4;

/// Some of an array's axes, fastest first, taken as one long axis.
struct Side {
  int first_axis, end_axis;  ///< In `Pass::axes`.
  long long count;
};

/// How a tile moves between one of the two arrays and scratch memory: in lines, which are its rows
/// or its columns. A line is cut into segments, and a thread moves the same word of many segments.
struct Pass {
  char* data;  ///< Null for a source of zeros.
  struct Axis {
    long long extent, stride;
  } axes[max_dims + 3];  ///< A side has at least one.
  Side along, across, outer;
  bool along_rows;  ///< Each line is a column, and so runs along the rows.
  /// The tile's lines are short and follow one another in the array, so they are moved as one.
  bool is_flat;
  /// A line starts at a multiple of this many elements in memory, and so up to that much early.
  int alignment;
  int segment_length;  ///< In elements.
  int lines, segments;
  int line_pitch, element_pitch;  ///< In scratch memory, in units.
};

/// A planned copy. An element consists of `element_units` aligned units.
struct TilePlan {
  Pass load, store;
  int unit_bytes;  ///< 1, 2, 4, 8 or 16.
  int element_units;
  int inverse_units;  ///< If that is odd: its inverse modulo 32, for aligning lines.
  /// What a thread moves at once: a unit, or 8 bytes if units are smaller and lines are dense.
  int word_bytes;
  int height, width;
  /// A GPU is slow to write a part of a 32-byte sector. If the target's columns start anywhere, a
  /// tile moves each up to the start of a sector, and so also loads this many rows before its own.
  int lead;
  /// The first tile has this many columns fewer, so that the others start with a cache line of the
  /// source. A Kokkos view starts in the middle of one.
  int shift;
  unsigned row_tiles, column_tiles;
  /// Tiles are taken row by row within bands of this many columns of tiles. Narrow bands keep tiles
  /// that share a cache line close in time. Where none do, wide bands make longer reads.
  unsigned band;
  unsigned tiles;
  int margin;  ///< Units before the tile, for the bytes that a word holds before its line.
  int scratch_bytes;
};

struct alignas(16) Segment {
  long long offset;  ///< Of its first element in the array, in bytes.
  int index;         ///< The same in scratch memory, in units.
  short begin, end;  ///< The units that exist, counted from the first.
};

/// A tile's rows or columns. Number 0 is the matrix's `first`, and those from `begin` up to `end`
/// exist.
struct Span {
  long long first;
  int begin, end;
};

using Word8 = unsigned long long;
struct alignas(16) Word16 {
  unsigned long long low, high;
};

HETSTAGE_DEVICE long long clamped(long long value, long long low, long long high) {
  return value < low ? low : value < high ? value : high;
}

HETSTAGE_DEVICE long long offset_of(const Pass& pass, Side side, unsigned long long index) {
  long long offset = 0;
  HETSTAGE_NO_UNROLL
  for (int axis = side.first_axis; axis + 1 < side.end_axis; ++axis) {
    const unsigned long long rest = index / pass.axes[axis].extent;
    offset +=
        static_cast<long long>(index - rest * pass.axes[axis].extent) * pass.axes[axis].stride;
    index = rest;
  }
  return offset + static_cast<long long>(index) * pass.axes[side.end_axis - 1].stride;
}

HETSTAGE_DEVICE bool is_linear(Side side) { return side.end_axis == side.first_axis + 1; }

/// One team's work. A word is `packed` units.
template <class Unit, class Word>
class TileCopy {
 public:
  HETSTAGE_DEVICE TileCopy(const TilePlan& plan, unsigned tile, void* scratch)
      : plan_(plan),
        loads_(static_cast<Segment*>(scratch)),
        stores_(loads_ + plan.load.segments),
        tile_(reinterpret_cast<Unit*>(stores_ + plan.store.segments) + plan.margin),
        outer_(tile / (plan.row_tiles * plan.column_tiles)) {
    tile -= outer_ * plan.row_tiles * plan.column_tiles;
    const unsigned band_tiles = plan.band * plan.row_tiles, in_band = tile % band_tiles;
    const unsigned band_start = tile / band_tiles * plan.band;
    const unsigned left = plan.column_tiles - band_start,
                   band = left < plan.band ? left : plan.band;
    const long long row = 1LL * (in_band / band) * plan.height - plan.lead;
    const long long column = 1LL * (band_start + in_band % band) * plan.width - plan.shift;
    const long long columns = plan.store.across.count, first = clamped(column, 0, columns);
    rows_ = {row, row < 0 ? plan.lead : 0,
             int(clamped(plan.store.along.count - row, 0, plan.lead + plan.height))};
    columns_ = {first, 0, int(clamped(column + plan.width, 0, columns) - first)};
  }

  /// `in_parallel(step)` must call `step(thread)` for all `team_size` threads, and wait for them.
  template <class InParallel>
  HETSTAGE_DEVICE void run(InParallel in_parallel) const {
    in_parallel([&](int thread) {
      HETSTAGE_NO_UNROLL
      for (int n = thread; n < plan_.load.segments; n += team_size) {
        loads_[n] = locate(plan_.load, n, 0);
      }
      // From the other end, so that other threads do these.
      HETSTAGE_NO_UNROLL
      for (int n = team_size - 1 - thread; n < plan_.store.segments; n += team_size) {
        stores_[n] = locate(plan_.store, n, plan_.lead);
      }
    });
    in_parallel([&](int thread) { load(thread); });
    in_parallel([&](int thread) { store(thread); });
  }

  /// The same on one thread, in the order that suits a CPU's cache. A word must be one unit.
  HETSTAGE_DEVICE void run_serially() const {
    if (plan_.load.data)
      for_each_unit(plan_.load, 0, [](Unit& stored, Unit& tile) { tile = stored; });
    for_each_unit(plan_.store, plan_.lead,
                  [&](Unit& stored, Unit& tile) { stored = plan_.load.data ? tile : Unit{}; });
  }

 private:
  static constexpr int packed = sizeof(Word) / sizeof(Unit);
  /// A thread has this many loads in flight, which hides the latency of global memory.
  static constexpr int batch = sizeof(Word) == 16 ? 4 : 8;

  /// A thread's word within each segment, and the segments that it takes.
  struct Place {
    char* address;
    int in_tile[packed];  ///< For each unit, from the segment's `index`.
    int unit;
    int first_segment, segment_step;
    /// Scratch memory has 32 banks of 4 bytes, so threads that are 16 words apart would meet in
    /// one. Every other group of 16 therefore takes the halves of its word in reverse order. This
    /// is 32 for those, or else 0. A flag would make the compiler split the loops, and so the
    /// warps.
    int rotation;
  };

  /// A line's own part starts at number `lead`, or as much earlier as its alignment needs.
  HETSTAGE_DEVICE Segment locate(const Pass& pass, unsigned number, int lead) const {
    Span along = pass.along_rows ? rows_ : columns_;
    const Span across = pass.along_rows ? columns_ : rows_;
    const int line = across.begin + number % pass.lines;
    if (line >= across.end) return {};
    if (pass.is_flat) along.end *= across.end - across.begin;
    const long long stride = is_linear(pass.along) ? pass.axes[pass.along.first_axis].stride : 0;
    const long long origin = offset_of(pass, pass.outer, outer_) +
                             offset_of(pass, pass.across, across.first + line) +
                             along.first * stride;
    const auto address = reinterpret_cast<unsigned long long>(pass.data) + origin;
    const int early = address / sizeof(Unit) * plan_.inverse_units & (pass.alignment - 1);
    if (lead > 0 && along.end > lead + plan_.height - early)
      along.end = lead + plan_.height - early;
    const int start = lead - early + number / pass.lines * pass.segment_length;
    const auto in_units = [&](int element) {
      return short(clamped(element - start, 0, pass.segment_length) * plan_.element_units);
    };
    return {origin + start * stride, line * pass.line_pitch + start * pass.element_pitch,
            in_units(along.begin), in_units(along.end)};
  }

  HETSTAGE_DEVICE Place place_of(const Pass& pass, unsigned thread) const {
    const unsigned units = plan_.element_units, words = pass.segment_length / packed * units;
    const unsigned unit = thread % words * packed;
    unsigned element = unit / units, within = unit % units;
    const int step = team_size / words, first = thread / words;
    // A segment's offset includes the tile's position along a linear side, but along no other.
    const long long start = is_linear(pass.along) ? 0
                            : pass.along_rows     ? rows_.first
                                                  : columns_.first;
    Place place{pass.data + offset_of(pass, pass.along, start + element) + within * sizeof(Unit),
                {},
                int(unit),
                first < step ? first : pass.segments,
                step,
                int(thread & 16) * 2};
    for (int& index : place.in_tile) {
      index = element * pass.element_pitch + within;
      if (++within == units) within = 0, ++element;
    }
    for (int i = 0; i < packed / 2; ++i) {
      const int low = place.in_tile[i], high = place.in_tile[i + packed / 2];
      place.in_tile[i] = place.rotation ? high : low;
      place.in_tile[i + packed / 2] = place.rotation ? low : high;
    }
    return place;
  }

  template <class Move>
  HETSTAGE_DEVICE void for_each_unit(const Pass& pass, int lead, Move move) const {
    Place places[team_size];
    for (int n = 0; n < pass.segment_length * plan_.element_units; ++n)
      places[n] = place_of(pass, n);
    for (int n = 0; n < pass.segments; ++n) {
      const Segment segment = locate(pass, n, lead);
      for (const Place* place = places + segment.begin; place < places + segment.end; ++place) {
        move(*reinterpret_cast<Unit*>(place->address + segment.offset),
             tile_[segment.index + place->in_tile[0]]);
      }
    }
  }

  HETSTAGE_DEVICE void load(int thread) const {
    const Pass& pass = plan_.load;
    if (!pass.data) return;
    const Place place = place_of(pass, thread);
    for (int n = place.first_segment; n < pass.segments;) {
      constexpr int none = 1 << 30;
      Word words[batch];
      int indices[batch];
      HETSTAGE_UNROLL
      for (int i = 0; i < batch; ++i, n += place.segment_step) {
        const Segment segment = loads_[n < pass.segments ? n : 0];
        const bool exists =
            n < pass.segments && place.unit + packed > segment.begin && place.unit < segment.end;
        indices[i] = exists ? segment.index : none;
        words[i] = exists ? *reinterpret_cast<const Word*>(place.address + segment.offset) : Word{};
      }
      HETSTAGE_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (indices[i] != none) scatter(words[i], tile_ + indices[i], place);
      }
    }
  }

  HETSTAGE_DEVICE void store(int thread) const {
    const Pass& pass = plan_.store;
    const Place place = place_of(pass, thread);
    for (int n = place.first_segment; n < pass.segments; n += place.segment_step) {
      const Segment segment = stores_[n];
      const Unit* const from = tile_ + segment.index;
      char* const to = place.address + segment.offset;
      if (place.unit >= segment.begin && place.unit + packed <= segment.end) {
        *reinterpret_cast<Word*>(to) = plan_.load.data ? gather(from, place) : Word{};
      } else if constexpr (packed > 1) {  // A word at either end of a line.
        for (int i = 0; i < packed; ++i) {
          const int unit = i ^ place.rotation / (8 * sizeof(Unit));
          if (place.unit + unit < segment.begin || place.unit + unit >= segment.end) continue;
          reinterpret_cast<Unit*>(to)[unit] = from[place.in_tile[i]];
        }
      }
    }
  }

  HETSTAGE_DEVICE static Word8 rotated(Word8 word, int bits) {
    const unsigned low = word, high = word >> 32, flipped = (low ^ high) & -(bits / 32);
    return Word8{high ^ flipped} << 32 | (low ^ flipped);
  }

  // GPUs are little-endian.

  HETSTAGE_DEVICE static void scatter(Word word, Unit* to, const Place& place) {
    if constexpr (packed == 1) {
      to[place.in_tile[0]] = word;
    } else {
      word = rotated(word, place.rotation);
      for (int i = 0; i < packed; ++i) to[place.in_tile[i]] = Unit(word >> 8 * sizeof(Unit) * i);
    }
  }

  HETSTAGE_DEVICE static Word gather(const Unit* from, const Place& place) {
    Word word = from[place.in_tile[0]];
    if constexpr (packed > 1) {
      for (int i = 1; i < packed; ++i) word += Word{from[place.in_tile[i]]} << 8 * sizeof(Unit) * i;
      word = rotated(word, place.rotation);
    }
    return word;
  }

  const TilePlan& plan_;
  Segment *loads_, *stores_;
  Unit* tile_;
  unsigned outer_;
  Span rows_, columns_;
};

/// X(Unit, Word) for each kernel.
#define HETSTAGE_TILE_KERNELS(X)    \
  X(unsigned char, unsigned char)   \
  X(unsigned char, Word8)           \
  X(unsigned short, unsigned short) \
  X(unsigned short, Word8)          \
  X(unsigned, unsigned)             \
  X(unsigned, Word8)                \
  X(Word8, Word8)                   \
  X(Word16, Word16)

}  // namespace hetstage::detail
