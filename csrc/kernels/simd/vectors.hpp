#pragma once

// Vector registers of 16, 32 and 64 bytes, as far as the including file's flags allow.
//
// This header and those named loops are compiled once for each instruction set. They must define
// nothing with external linkage and call no inline function of the standard library: the linker
// could pick that function's AVX-512 copy for the whole program.

#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {
namespace {

template <class Element, int Bytes>
using VectorOf [[gnu::vector_size(Bytes)]] = Element;

template <int Bytes>
using Vector = VectorOf<long long, Bytes>;
using Lane = Vector<lane_bytes>;

template <int Bytes>
[[gnu::always_inline]] inline Vector<Bytes> load(const void* from) {
  Vector<Bytes> value;
  std::memcpy(&value, from, Bytes);
  return value;
}

template <class V>
[[gnu::always_inline]] inline void store(std::byte* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

/// Lane k comes from `from + offsets[k * Step]`.
template <int Bytes, int Step>
[[gnu::always_inline]] inline Vector<Bytes> load_lanes(const std::byte* from,
                                                       const std::int64_t* offsets) {
  const auto lane = [&](int k) { return load<lane_bytes>(from + offsets[k * Step]); };
  if constexpr (Bytes == 16) return lane(0);
#if defined(__AVX2__)
  if constexpr (Bytes == 32) return _mm256_set_m128i(lane(1), lane(0));
#endif
#if defined(__AVX512F__)
  if constexpr (Bytes == 64) {
    auto value = _mm512_maskz_broadcast_i32x4(0x000f, lane(0));
    value = _mm512_mask_broadcast_i32x4(value, 0x00f0, lane(1));
    value = _mm512_mask_broadcast_i32x4(value, 0x0f00, lane(2));
    return _mm512_mask_broadcast_i32x4(value, 0xf000, lane(3));
  }
#endif
}

/// Within each lane, interleaves the lower (0) or upper (1) halves of `a` and `b`.
template <class Element, int Half, class V, std::size_t... I>
[[gnu::always_inline]] inline V zip(V a, V b, std::index_sequence<I...>) {
  using Elements = VectorOf<Element, sizeof(V)>;
  constexpr std::size_t n = lane_bytes / sizeof(Element);
  constexpr auto pick = [](std::size_t i) {
    return i % 2 * sizeof...(I) + i / n * n + Half * n / 2 + i % n / 2;
  };
#if defined(__clang__)
  return V(__builtin_shufflevector(Elements(a), Elements(b), pick(I)...));
#else
  return V(__builtin_shuffle(Elements(a), Elements(b), Elements{Element(pick(I))...}));
#endif
}

constexpr std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }
constexpr std::int64_t most(std::int64_t a, std::int64_t b) { return a > b ? a : b; }

/// Transposes the N by N matrix that each lane of these N vectors holds.
template <class V, int N>
  requires(N > 1)
[[gnu::always_inline]] inline void transpose_within_lanes(V (&rows)[N]) {
  using Element =
      std::conditional_t<(N > 4), std::conditional_t<N == 16, std::uint8_t, std::uint16_t>,
                         std::conditional_t<N == 4, std::uint32_t, std::uint64_t>>;
  constexpr auto elements = std::make_index_sequence<sizeof(V) / sizeof(Element)>{};
#pragma GCC unroll 4
  for (int round = 1; round < N; round *= 2) {
    V zipped[N];
#pragma GCC unroll 8
    for (int i = 0; i < N / 2; ++i) {
      zipped[2 * i] = zip<Element, 0>(rows[i], rows[i + N / 2], elements);
      zipped[2 * i + 1] = zip<Element, 1>(rows[i], rows[i + N / 2], elements);
    }
#pragma GCC unroll 16
    for (int i = 0; i < N; ++i) rows[i] = zipped[i];
  }
}

template <class V>
void transpose_within_lanes(V (&)[1]) {}

/// Transposes the matrix of lanes that these vectors make up.
template <class V, int N>
[[gnu::always_inline]] inline void transpose_lanes([[maybe_unused]] V (&rows)[N]) {
#if defined(__AVX2__)
  if constexpr (N == 2) {
    const V low = _mm256_permute2x128_si256(rows[0], rows[1], 0x20);
    rows[1] = _mm256_permute2x128_si256(rows[0], rows[1], 0x31);
    rows[0] = low;
  }
#endif
#if defined(__AVX512F__)
  if constexpr (N == 4) {
    for (int round = 0; round < 2; ++round) {
      const V even[] = {_mm512_maskz_shuffle_i64x2(0xff, rows[0], rows[1], 0x88),
                        _mm512_maskz_shuffle_i64x2(0xff, rows[2], rows[3], 0x88)};
      const V odd[] = {_mm512_maskz_shuffle_i64x2(0xff, rows[0], rows[1], 0xdd),
                       _mm512_maskz_shuffle_i64x2(0xff, rows[2], rows[3], 0xdd)};
      rows[0] = even[0], rows[1] = even[1], rows[2] = odd[0], rows[3] = odd[1];
    }
  }
#endif
}

/// How far an address lies past the start of its cache line.
inline std::int64_t past_line(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % line_bytes;
}

inline bool is_intel() {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

inline bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// Asks for a cache line, as far as the L2 cache. Any address will do.
[[gnu::always_inline]] inline void prefetch(const std::byte* address) {
  __builtin_prefetch(address, 0, 2);
}

/// Stores to an aligned address without reading its line or keeping it in the cache.
template <class V>
[[gnu::always_inline]] inline void store_streaming(std::byte* to, V value) {
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 16) _mm_stream_si128(reinterpret_cast<__m128i*>(to), value);
  if constexpr (sizeof(V) == 32) _mm256_stream_si256(reinterpret_cast<__m256i*>(to), value);
  if constexpr (sizeof(V) == 64) _mm512_stream_si512(reinterpret_cast<__m512i*>(to), value);
#else
  store(to, value);
#endif
}

template <int Width>
[[gnu::always_inline]] inline void copy_line(std::byte* to, const std::byte* from) {
  for (int byte = 0; byte < line_bytes; byte += Width) store(to + byte, load<Width>(from + byte));
}

template <int Width>
[[gnu::always_inline]] inline void stream_line(std::byte* to, const std::byte* from) {
  for (int byte = 0; byte < line_bytes; byte += Width) {
    store_streaming(to + byte, load<Width>(from + byte));
  }
}

inline void fence_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

// `pick_bytes` sets byte i of `value`, which must be zero, to `from[picks[i]]` unless that pick is
// ShuffleStep::none. It loads `picked_bytes`.
#if defined(__AVX512VBMI__)
#define HETSTAGE_PICKS_BYTES
constexpr std::int64_t picked_bytes = 64;
[[gnu::always_inline]] inline Vector<64> pick_bytes(Vector<64> value, const std::byte* from,
                                                    Vector<64> picks) {
  return _mm512_mask_permutexvar_epi8(
      value, _mm512_testn_epi8_mask(picks, _mm512_set1_epi8(char(ShuffleStep::none))), picks,
      load<64>(from));
}
#elif defined(__AVX2__)
#define HETSTAGE_PICKS_BYTES
constexpr std::int64_t picked_bytes = 16;
[[gnu::always_inline]] inline Vector<32> pick_bytes(Vector<32> value, const std::byte* from,
                                                    Vector<32> picks) {
  return value | _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<16>(from)), picks);
}
#elif defined(__aarch64__)
#define HETSTAGE_PICKS_BYTES
constexpr std::int64_t picked_bytes = 16;
[[gnu::always_inline]] inline Lane pick_bytes(Lane value, const std::byte* from, Lane picks) {
  return value | Lane(vqtbl1q_u8(uint8x16_t(load<16>(from)), uint8x16_t(picks)));
}
#endif

}  // namespace
}  // namespace hetstage::kernels
