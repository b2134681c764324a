#pragma once

// The loop that transposes a Panel, for vectors of `Width` bytes. See vectors.hpp for the rules.
//
// It takes a strip of rows and walks along it, a cache line of each row at a time. Each such block
// is transposed into a buffer of a few KiB and written out at once, so that loads, shuffles and
// stores are all under way together.

#include "kernels/simd/vectors.hpp"

namespace hetstage::kernels {
namespace {

/// Prefetches a panel's source in the order of its strips. Within a strip it takes a few rows and a
/// few lines of each, since memory is much faster at that than at one line from every row.
template <std::int64_t Height>
class RowFetcher {
 public:
  static constexpr int rows_at_once = 4;

  RowFetcher(const Panel& panel, const std::byte* from, std::int64_t first_row, std::int64_t lines)
      : from_(from),
        row_(panel.rows + first_row),
        strip_end_(row_ + Height),
        rows_end_(panel.rows + panel.row_count),
        row_bytes_(lines * line_bytes),
        window_bytes_(((lines - 1) / ((lines - 1) / window_lines + 1) + 1) * line_bytes),
        end_(window_bytes_) {
    const auto lead_lines = most(min_lead_lines, Height * window_bytes_ / line_bytes);
    for (std::int64_t line = 0; line < lead_lines; line += rows_at_once) (*this)();
  }

  void operator()() {
    for (int i = 0; i < rows_at_once; ++i) prefetch(from_ + row_[i] + byte_);
    if ((byte_ += line_bytes) < end_) return;
    if ((row_ += rows_at_once) == strip_end_) {
      begin_ = end_ < row_bytes_ ? end_ : 0;
      end_ = least(begin_ + window_bytes_, row_bytes_);
      if (begin_ == 0 && strip_end_ < rows_end_) strip_end_ += Height;
      row_ = strip_end_ - Height;
    }
    byte_ = begin_;
  }

 private:
  static constexpr std::int64_t window_lines = 8;
  static constexpr std::int64_t min_lead_lines = 128;

  const std::byte* from_;
  const std::int64_t *row_, *strip_end_, *rows_end_;
  std::int64_t row_bytes_, window_bytes_;
  std::int64_t begin_ = 0, byte_ = 0, end_;  ///< The window, and the place in it.
};

/// Transposes a square whose rows are one vector each. Calls `on_row(i)` before it loads row i.
template <int ElementBytes, int Width>
void transpose_square(std::byte* to, std::int64_t to_stride, const std::byte* from,
                      const std::int64_t* rows, auto on_row) {
  constexpr int lanes = Width / lane_bytes;
  constexpr int n = lane_bytes / ElementBytes;
  Vector<Width> square[lanes][n];
#pragma GCC unroll 4
  for (int lane = 0; lane < lanes; ++lane) {
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) {
      on_row(lane * n + i);
      square[lane][i] = load<Width>(from + rows[lane * n + i]);
    }
    transpose_within_lanes(square[lane]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < n; ++i) {
    Vector<Width> columns[lanes];
#pragma GCC unroll 4
    for (int lane = 0; lane < lanes; ++lane) columns[lane] = square[lane][i];
    transpose_lanes(columns);
#pragma GCC unroll 4
    for (int lane = 0; lane < lanes; ++lane) store(to + (lane * n + i) * to_stride, columns[lane]);
  }
}

/// Transposes a square whose rows are one cache line each, and fetches as many lines.
template <int ElementBytes, int Width, class Fetcher>
void transpose_lines(std::byte* to, std::int64_t to_stride, const std::byte* from,
                     const std::int64_t* rows, Fetcher& fetch) {
  constexpr int side = Width / ElementBytes;
#pragma GCC unroll 1
  for (int row = 0; row < line_bytes / ElementBytes; row += side, to += Width) {
    transpose_square<ElementBytes, Width>(to, to_stride, from, rows + row, [&](int i) {
      if ((side % Fetcher::rows_at_once == 0 ? i : row + i) % Fetcher::rows_at_once == 0) fetch();
    });
#pragma GCC unroll 1
    for (int column = side; column < line_bytes / ElementBytes; column += side) {
      transpose_square<ElementBytes, Width>(to + column * to_stride, to_stride,
                                            from + column * ElementBytes, rows + row, [](int) {});
    }
  }
}

/// Writes the ends of the columns, which do not fill cache lines. Where one column continues
/// another their ends make a whole line, which spares reading it.
template <int Width>
void stitch(const Panel& panel, std::int64_t column_bytes) {
  constexpr std::int64_t lead_columns = 8;
  const auto* const columns = panel.columns;
  const auto step = panel.next_column;
  const auto continued = [&](std::int64_t column) {
    return column >= 0 && column + step < panel.column_count &&
           columns[column + step] == columns[column] + column_bytes;
  };
  for (auto column = -lead_columns; column < panel.column_count; ++column) {
    if (const auto later = column + lead_columns; later < panel.column_count) {
      const auto* const start = panel.to + columns[later];
      const auto* const end = start + column_bytes;
      if (past_line(start) > 0 && !continued(later - step)) __builtin_prefetch(start, 1);
      if (past_line(end) > 0 && !continued(later)) __builtin_prefetch(end, 1);
    }
    if (column < 0) continue;
    auto* const start = panel.to + columns[column];
    if (past_line(start) > 0 && !continued(column - step)) {
      std::memcpy(start, panel.heads + column * line_bytes, line_bytes - past_line(start));
    }
    const auto held = past_line(start + column_bytes);
    if (held == 0) continue;
    auto* const line = start + column_bytes - held;
    const auto* const tail = panel.tails + column * line_bytes;
    if (continued(column)) {
      alignas(line_bytes) std::byte joint[2 * line_bytes];
      copy_line<Width>(joint, tail);
      copy_line<Width>(joint + line_bytes, panel.heads + (column + step) * line_bytes);
      stream_line<Width>(line, joint + line_bytes - held);
    } else {
      std::memcpy(line, tail + line_bytes - held, held);
    }
  }
}

/// Writes the whole cache lines that end within one strip of a column, and keeps the column's head
/// and tail for `stitch`. `data` holds the strip, which starts `start` bytes into the column,
/// after the line before it.
template <int Width, int StripBytes, bool AtEdge>
void write_strip(const Panel& panel, std::int64_t column, const std::byte* data, std::int64_t start,
                 std::int64_t column_bytes) {
  auto* const to = panel.to + panel.columns[column] + start;
  const auto held = past_line(to);
  for (int line = 0; line < StripBytes; line += line_bytes) {
    const auto byte = line - held;
    if (AtEdge && (start + byte < 0 || start + byte + line_bytes > column_bytes)) continue;
    stream_line<Width>(to + byte, data + byte);
  }
  if (AtEdge && start <= 0) copy_line<Width>(panel.heads + column * line_bytes, data - start);
  if (AtEdge && start + StripBytes >= column_bytes) {
    copy_line<Width>(panel.tails + column * line_bytes, data + column_bytes - start - line_bytes);
  }
}

template <int ElementBytes, int Width, int StripLines>
[[gnu::flatten]] void transpose_strips(const Panel& shared) {
  constexpr std::int64_t side = line_bytes / ElementBytes;
  constexpr std::int64_t strip_bytes = StripLines * line_bytes;
  constexpr std::int64_t height = strip_bytes / ElementBytes;
  constexpr std::int64_t pitch = line_bytes + strip_bytes;
  static_assert(height <= Panel::spare_rows);
  alignas(line_bytes) std::byte buffer[side * pitch + line_bytes];
  const Panel panel = shared;  // A store through std::byte could change anything shared.
  const auto column_bytes = panel.row_count * ElementBytes;

  // If starting a little early aligns all strips, or all blocks, with cache lines, they do.
  const bool on_target_lines = panel.aligned_columns && past_line(panel.to) % ElementBytes == 0;
  const bool on_source_lines = panel.aligned_rows && past_line(panel.from) % ElementBytes == 0;
  const auto first_row = on_target_lines ? -past_line(panel.to) / ElementBytes : 0;
  const auto first_column = on_source_lines ? -past_line(panel.from) / ElementBytes : 0;
  RowFetcher<height> fetch(panel, panel.from + first_column * ElementBytes, first_row,
                           (panel.column_count - first_column - 1) / side + 1);

  for (auto row = first_row; row < panel.row_count; row += height) {
    for (auto column = first_column; column < panel.column_count; column += side) {
      // A block that would overhang the columns is moved inside, and writes only its own.
      const auto begin = most(column, 0), end = least(column + side, panel.column_count);
      const auto corner = least(begin, panel.column_count - side);
      for (std::int64_t byte = 0; byte < strip_bytes; byte += line_bytes) {
        transpose_lines<ElementBytes, Width>(buffer + line_bytes + byte, pitch,
                                             panel.from + corner * ElementBytes,
                                             panel.rows + row + byte / ElementBytes, fetch);
      }
      const auto data = [&](std::int64_t i) { return buffer + line_bytes + (i - corner) * pitch; };
      for (auto i = begin; i < end && !on_target_lines; ++i) {
        copy_line<Width>(data(i) - line_bytes, panel.tails + i * line_bytes);
        copy_line<Width>(panel.tails + i * line_bytes, data(i) + strip_bytes - line_bytes);
      }
      const auto start = row * ElementBytes;
      if (start > 0 && start + strip_bytes < column_bytes) {
        for (auto i = begin; i < end; ++i) {
          write_strip<Width, strip_bytes, false>(panel, i, data(i), start, column_bytes);
        }
      } else {
        for (auto i = begin; i < end; ++i) {
          write_strip<Width, strip_bytes, true>(panel, i, data(i), start, column_bytes);
        }
      }
    }
  }
  stitch<Width>(panel, column_bytes);
}

/// Several lines of a column at a time are quicker to write, but take as many more rows to read.
/// Intel's cores want no more than the 16 or so that an L2 cache set holds. AMD's with AVX2 lose
/// more by scattered stores, above all when those are a power of two apart.
template <int ElementBytes, int Width>
void transpose_panel(const Panel& panel) {
  const bool wants_long_stores = Width == 32 && !is_intel();
  if constexpr (ElementBytes == 4) {
    if (panel.rows_share_cache_sets && !wants_long_stores)
      return transpose_strips<ElementBytes, Width, 1>(panel);
  } else if constexpr (ElementBytes > 4 && Width == 32) {
    if (panel.aligned_columns && wants_long_stores) {
      return transpose_strips<ElementBytes, Width, 4>(panel);
    }
  }
  constexpr int strip_lines = ElementBytes < 4 ? 1 : 2;
  transpose_strips<ElementBytes, Width, strip_lines>(panel);
}

}  // namespace
}  // namespace hetstage::kernels
