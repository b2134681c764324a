#pragma once

// The plain copies, and an Isa of all the loops, for vectors of `Width` bytes. See
// vectors.hpp for the rules.

#include "kernels/simd/panel_loops.hpp"
#include "kernels/simd/tile_loops.hpp"

namespace hetstage::kernels {
namespace {

/// Whether to copy several pages side by side. Intel's cores need that, as they prefetch only so
/// far into each. AMD's hold a load up behind a streaming store at the same place in another page,
/// and then take three times as long.
inline bool interleaves_pages() { return is_intel(); }

// These two start on a line of the target, and return how many bytes they have copied.

template <int Width>
std::int64_t stream_side_by_side(std::byte* to, const std::byte* from, std::int64_t bytes) {
  constexpr std::int64_t page_bytes = 4096;
  constexpr std::int64_t group_bytes = 4 * page_bytes;
  constexpr std::int64_t burst_bytes = 2 * line_bytes;
  std::int64_t done = 0;
  for (; done + group_bytes <= bytes; done += group_bytes) {
    for (auto first = done; first < done + page_bytes; first += burst_bytes) {
      for (auto burst = first; burst < first + group_bytes; burst += page_bytes) {
        for (auto line = burst; line < burst + burst_bytes; line += line_bytes) {
          prefetch(from + line + group_bytes);
          stream_line<Width>(to + line, from + line);
        }
      }
    }
  }
  return done;
}

/// Loads a few lines before it stores any, so that few loads can be held up.
template <int Width>
std::int64_t stream_in_order(std::byte* to, const std::byte* from, std::int64_t bytes) {
  constexpr int burst_bytes = 4 * line_bytes;
  constexpr int count = burst_bytes / Width;
  std::int64_t done = 0;
  for (; done + burst_bytes <= bytes; done += burst_bytes) {
    for (int line = 0; line < burst_bytes; line += line_bytes) {
      prefetch(from + done + 2 * burst_bytes + line);
    }
    Vector<Width> burst[count];
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) burst[i] = load<Width>(from + done + i * Width);
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) store_streaming(to + done + i * Width, burst[i]);
  }
  return done;
}

template <int Width>
void stream(std::byte* to, const std::byte* from, std::int64_t bytes) {
  auto done = least(bytes, (line_bytes - past_line(to)) % line_bytes);
  std::memcpy(to, from, done);
  const auto bulk = interleaves_pages() ? stream_side_by_side<Width> : stream_in_order<Width>;
  done += bulk(to + done, from + done, bytes - done);
  Prefetcher none;
  const auto tail = stream_but_tail<Width>(to + done, from + done, bytes - done, none);
  if (tail > 0) std::memcpy(to + bytes - tail, from + bytes - tail, tail);
}

template <int Width>
void stream_before(std::byte* to, const std::byte* from, std::int64_t bytes,
                   const std::byte* next) {
  auto done = least(bytes, (line_bytes - past_line(to)) % line_bytes);
  std::memcpy(to, from, done);
  for (; done + line_bytes <= bytes; done += line_bytes) {
    __builtin_prefetch(next + done, 0, 2);
    stream_line<Width>(to + done, from + done);
  }
  std::memcpy(to + done, from + done, bytes - done);
}

/// AMD's string instruction is slow unless both arrays are aligned alike. On Zen 3 it takes 14 to
/// 27 times as long if the target starts 16 bytes further into its page than the source, as when a
/// large array from malloc is filled from the pool.
template <int Width>
void copy_cached(std::byte* to, const std::byte* from, std::int64_t bytes) {
  if (!is_amd() || past_line(to) == past_line(from)) return void(std::memcpy(to, from, bytes));
  constexpr int burst_bytes = 4 * line_bytes;
  constexpr int count = burst_bytes / Width;
  copy_line<Width>(to, from);
  auto done = line_bytes - past_line(to);
  for (; done + burst_bytes <= bytes; done += burst_bytes) {
    Vector<Width> burst[count];
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) burst[i] = load<Width>(from + done + i * Width);
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) store(to + done + i * Width, burst[i]);
  }
  std::memcpy(to + done, from + done, bytes - done);
}

/// An ordinary store first fetches its line from the core that has it, which between AMD's core
/// complexes takes three times as long as the copy. Intel's string instruction skips that fetch.
template <int Width>
void copy_shared(std::byte* to, const std::byte* from, std::int64_t bytes) {
  if (!is_amd()) return void(std::memcpy(to, from, bytes));
  stream<Width>(to, from, bytes);
  fence_streaming();
}

template <int Width>
constexpr Isa make_isa(const char* name) {
  return {
      .name = name,
      .transpose_panel = {transpose_panel<1, Width>, transpose_panel<2, Width>,
                          transpose_panel<4, Width>, transpose_panel<8, Width>,
                          transpose_panel<16, Width>},
      .transpose_tile = {transpose_tile<1, Width>, transpose_tile<2, Width>,
                         transpose_tile<4, Width>, transpose_tile<8, Width>,
                         transpose_tile<16, Width>},
#if defined(HETSTAGE_PICKS_BYTES)
      .shuffle_tile = shuffle_tile<Width>,
      .shuffle_load_bytes = picked_bytes,
      .shuffle_store_bytes = Width,
#endif
      .copy = copy_cached<Width>,
      .copy_shared = copy_shared<Width>,
      .stream = stream<Width>,
      .stream_before = stream_before<Width>,
      .stream_rows = stream_rows<Width>,
      .fence = fence_streaming,
  };
}

}  // namespace
}  // namespace hetstage::kernels
