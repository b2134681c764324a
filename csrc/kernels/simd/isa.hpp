#pragma once

// The inner loops, of which there is one set for each instruction set, and the choice among them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace hetstage::kernels {

inline constexpr std::int64_t line_bytes = 64;  ///< A cache line.
inline constexpr std::int64_t lane_bytes = 16;  ///< What every vector unit can shuffle freely.
/// From about this size on, the C library copies with a string instruction. Its value is hidden, or
/// GCC would use that instruction for the shorter copies, at several times the cost.
extern const std::int64_t min_isa_copy_bytes;

/// Fetches a list of cache lines at the pace of a loop. Loops work on a copy, in registers.
struct Prefetcher {
  static constexpr std::int64_t one_line = 1 << 16;

  struct Line {
    std::size_t start;  ///< Indexes `starts`.
    std::int64_t offset;
  };

  const std::byte* const* starts = nullptr;
  const Line* next = nullptr;
  const Line* end = nullptr;
  std::int64_t pace = 0;  ///< For each byte that the loop writes, in fractions of `one_line`.
  std::int64_t owed = 0;

  [[gnu::always_inline]] void advance_by(std::int64_t bytes_written) {
    for (owed += pace * bytes_written; owed > 0 && next != end; owed -= one_line, ++next) {
      __builtin_prefetch(starts[next->start] + next->offset, 0, 2);
    }
  }
};

/// A matrix whose rows are contiguous in the source and whose columns are contiguous in the target.
/// Either may span several axes, so they are found through tables of byte offsets.
struct Transposition {
  const std::int64_t* rows;  ///< Where each row starts in the source. At least a lane's worth.
  std::int64_t row_count;
  /// For each lane of a row: its offset in the row, then where each of its columns starts in the
  /// target.
  const std::int64_t* lanes;
  std::int64_t lane_count;
};

/// One load's share of a target vector.
struct ShuffleStep {
  static constexpr std::uint8_t none = 0x80;
  std::uint8_t picks[line_bytes];  ///< For each target byte: its source byte.
  std::int64_t from_offset;
  std::int64_t from_stride;   ///< For each position along the repeated axis.
  std::int64_t period_bytes;  ///< The same for each period.
  std::int64_t to_offset;
  std::uint32_t source;
  bool last;  ///< The target vector is complete. Bytes that no step has picked are zero.
};

/// Any pattern of bytes that repeats every `period` positions along one axis.
struct Shuffle {
  static constexpr std::int64_t unroll = 8;
  const ShuffleStep* steps;
  std::int64_t step_count;
  std::int64_t period;
  std::int64_t extent;  ///< At least `unroll` periods.
  std::int64_t to_stride;
};

/// The end of a target row that does not fill its cache line, held back in the hope that the next
/// tile continues the row. Its bytes wait just before the row in the tile.
struct Tail {
  std::byte* end = nullptr;
  std::int64_t bytes = 0;
};

/// Rows of a tile, each with a spare cache line before it, and their target.
struct TileRows {
  std::byte* to;
  const std::int64_t* offsets;  ///< Where each row starts in the target.
  std::byte* from;
  std::int64_t from_stride;
  Tail* tails;
  std::int64_t count;
  std::int64_t bytes;
};

/// A matrix like a Transposition, but large, and on its way from memory to memory.
struct Panel {
  static constexpr std::int64_t spare_rows = 64;

  std::byte* to;
  const std::byte* from;
  const std::int64_t* rows;  ///< Where each row starts in the source, with spare ones either side.
  std::int64_t row_count;
  const std::int64_t* columns;  ///< Where each column starts in the target.
  std::int64_t column_count;    ///< At least a cache line's worth.
  std::byte *heads, *tails;     ///< Scratch: a cache line for each column.
  std::int64_t next_column;    ///< How many columns later the target may go on from the end of one.
  bool rows_share_cache_sets;  ///< The rows all fall into the same sets of the L2 cache.
  bool aligned_rows, aligned_columns;  ///< They all start at the same place in a cache line.
};

using TileTransposer = void(std::byte* to, const std::byte* from, const Transposition&,
                            Prefetcher&);

/// One loop for each size of element: 1, 2, 4, 8 and 16 bytes.
template <class Loop>
using BySize = Loop* [5];

struct Isa {
  const char* name;
  BySize<void(const Panel&)> transpose_panel;
  BySize<TileTransposer> transpose_tile;
  /// Null where the instruction set cannot shuffle bytes.
  void (*shuffle_tile)(std::byte* to, const std::byte* const* sources, const Shuffle&, Prefetcher&);
  std::int64_t shuffle_load_bytes, shuffle_store_bytes;
  /// Through the cache, of at least `min_isa_copy_bytes`.
  void (*copy)(std::byte* to, const std::byte* from, std::int64_t bytes);
  /// To lines that are in another core's cache.
  void (*copy_shared)(std::byte* to, const std::byte* from, std::int64_t bytes);
  void (*stream)(std::byte* to, const std::byte* from, std::int64_t bytes);
  /// Meanwhile fetches as many bytes at `next`.
  void (*stream_before)(std::byte* to, const std::byte* from, std::int64_t bytes,
                        const std::byte* next);
  void (*stream_rows)(const TileRows&, Prefetcher&);
  /// Panels and streams are stored past the cache. This must follow before another thread looks.
  void (*fence)();
};

extern const Isa portable_isa, avx2_isa, avx512_isa;

/// The widest set that the CPU has and HETSTAGE_ISA allows. Throws std::invalid_argument if that
/// variable names none.
const Isa& active_isa();

/// The sets that this CPU can run, widest first.
std::vector<std::string> supported_isas();

/// Does what HETSTAGE_ISA does, for copies that start from now on.
void cap_isa(const std::string& name);

}  // namespace hetstage::kernels
