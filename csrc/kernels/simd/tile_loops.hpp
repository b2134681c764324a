#pragma once

// The loops that read and write tiles, for vectors of `Width` bytes. See vectors.hpp for the rules.

#include "kernels/simd/vectors.hpp"

namespace hetstage::kernels {
namespace {

/// Reads strips of rows side by side, `Strip` bytes of every column at a time. A last strip that
/// would be short overlaps the one before.
template <int ElementBytes, int Width, int Strip = ElementBytes < 8 ? 32 : 8 * ElementBytes>
void transpose_tile(std::byte* to, const std::byte* from, const Transposition& matrix,
                    Prefetcher& prefetcher) {
  constexpr int n = lane_bytes / ElementBytes;
  constexpr int width = least(Width, Strip);
  constexpr int height = Strip / ElementBytes;
  const auto [all_rows, row_count, lanes, lane_count] = matrix;
  if constexpr (Strip > lane_bytes) {
    if (row_count < height) {
      return transpose_tile<ElementBytes, Width, Strip / 2>(to, from, matrix, prefetcher);
    }
  }
  auto ahead = prefetcher;
  for (std::int64_t next = 0; next < row_count; next += height) {
    const auto first = least(next, row_count - height);
    std::int64_t rows[height];
    std::memcpy(rows, all_rows + first, sizeof rows);
    for (const auto* lane = lanes; lane != lanes + lane_count * (n + 1); lane += n + 1) {
      const auto* const source = from + lane[0];
      ahead.advance_by(n * Strip);
#pragma GCC unroll 8
      for (int byte = 0; byte < Strip; byte += width) {
        Vector<width> block[n];
#pragma GCC unroll 16
        for (int i = 0; i < n; ++i) {
          block[i] = load_lanes<width, n>(source, rows + byte / ElementBytes + i);
        }
        transpose_within_lanes(block);
#pragma GCC unroll 16
        for (int i = 0; i < n; ++i) store(to + first * ElementBytes + byte + lane[1 + i], block[i]);
      }
    }
  }
  prefetcher = ahead;
}

#if defined(HETSTAGE_PICKS_BYTES)
template <int Width>
void shuffle_tile(std::byte* to, const std::byte* const* sources, const Shuffle& pattern,
                  Prefetcher& prefetcher) {
  constexpr auto unroll = Shuffle::unroll;
  const auto [steps, step_count, period, extent, to_stride] = pattern;
  auto ahead = prefetcher;
  for (std::int64_t next = 0; next < extent; next += unroll * period) {
    const auto position = least(next, extent - unroll * period);
    Vector<Width> vectors[unroll] = {};
    for (const auto* step = steps; step != steps + step_count; ++step) {
      const auto* from = sources[step->source] + step->from_offset + position * step->from_stride;
      const auto picks = load<Width>(step->picks);
#pragma GCC unroll 4
      for (int i = 0; i < unroll; i += 2, from += 2 * step->period_bytes) {
        vectors[i] = pick_bytes(vectors[i], from, picks);
        vectors[i + 1] = pick_bytes(vectors[i + 1], from + step->period_bytes, picks);
      }
      if (!step->last) continue;
      ahead.advance_by(unroll * Width);
      auto* target = to + step->to_offset + position * to_stride;
#pragma GCC unroll 8
      for (int i = 0; i < unroll; ++i, target += period * to_stride) {
        store(target, vectors[i]);
        vectors[i] = Vector<Width>{};
      }
    }
  }
  prefetcher = ahead;
}
#endif

/// Writes all but the bytes past the last cache line boundary, and returns how many those are.
template <int Width>
[[gnu::always_inline]] inline std::int64_t stream_but_tail(std::byte* to, const std::byte* from,
                                                           std::int64_t bytes, Prefetcher& ahead) {
  auto done = least(bytes, (line_bytes - past_line(to)) % line_bytes);
  if (done > 0) std::memcpy(to, from, done);
  for (; done + line_bytes <= bytes; done += line_bytes) {
    ahead.advance_by(line_bytes);
    stream_line<Width>(to + done, from + done);
  }
  return bytes - done;
}

template <int Width>
void stream_rows(const TileRows& rows, Prefetcher& prefetcher) {
  auto ahead = prefetcher;
  auto [to, offsets, from, from_stride, tail, count, bytes] = rows;
  for (; count > 0; --count, ++offsets, from += from_stride, ++tail) {
    auto* const target = to + *offsets;
    auto held = tail->bytes;
    if (held > 0 && tail->end != target) {
      std::memcpy(tail->end - held, from - held, held);
      held = 0;
    }
    tail->end = target + bytes;
    tail->bytes = stream_but_tail<Width>(target - held, from - held, held + bytes, ahead);
    if (tail->bytes > 0) copy_line<Width>(from - line_bytes, from + bytes - line_bytes);
  }
  prefetcher = ahead;
}

}  // namespace
}  // namespace hetstage::kernels
