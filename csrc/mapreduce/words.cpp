#include "mapreduce/words.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hetstage::mapreduce {
namespace {

constexpr std::size_t block_bytes = 2 * Table::max_reserve;
constexpr std::size_t lookahead = 32;  ///< Words between the fetch of a slot and its use.

/// Where words start and end, by turns, with room for a vector's surplus.
using Edges = std::array<std::uint16_t, block_bytes + 64 + 4 * lookahead>;

bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

/// Turns masks of the bytes that are in words into masks of edges.
struct EdgeFinder {
  std::uint64_t was_in_word = 0;

  std::uint64_t operator()(std::uint64_t in_word) {
    const std::uint64_t edges = in_word ^ (in_word << 1 | was_in_word);
    was_in_word = in_word >> 63;
    return edges;
  }
};

[[gnu::always_inline]] inline std::uint16_t* list_bits(std::uint64_t bits, std::size_t offset,
                                                       std::uint16_t* to) {
  std::uint16_t* const end = to + std::popcount(bits);
  for (; to < end; to += 12) {
#pragma GCC unroll 12
    for (int i = 0; i < 12; ++i, bits &= bits - 1) to[i] = offset + std::countr_zero(bits);
  }
  return end;
}

std::uint16_t* find_edges_portable(const char* text, std::uint16_t* to) {
  constexpr std::uint64_t ones = 0x0101010101010101, tops = 0x80 * ones;
  EdgeFinder edges_of;
  for (std::size_t at = 0; at < block_bytes; at += 64) {
    std::uint64_t spaces = 0;
    for (int i = 0; i < 64; i += 8) {
      const auto bytes = load<std::uint64_t>(text + at + i);
      const auto from = [&](int least) { return (bytes & ~tops) + (0x80 - least) * ones; };
      const auto found = ((from('\t') ^ from('\r' + 1)) | (from(' ') ^ from(' ' + 1))) & ~bytes;
      spaces |= (found & tops) * 0x0002040810204081 >> 56 << i;
    }
    to = list_bits(edges_of(~spaces), at, to);
  }
  return to;
}

/// The words of up to `block_bytes`. Edges past the last are 0.
struct Block {
  const char* text;
  const std::uint16_t* edges;
  std::size_t words;
  Table::Slots slots;

  Bytes word(std::size_t i) const { return {text + edges[2 * i], text + edges[2 * i + 1]}; }
};

// Most words are in their home slots. So this speculates: it adds 1 to every word's home without a
// branch, and lists the words for which that was wrong or which are long. It takes whole groups of
// `lookahead`.

[[gnu::always_inline]] inline std::uint16_t* guess(const Block block, std::uint16_t* missed) {
  KeyPrefix prefixes[lookahead];
  Entry* homes[lookahead];
  const auto announce = [&](std::size_t first, std::size_t i) {
    prefixes[i] = KeyPrefix::of_padded(block.word(first + i));
    __builtin_prefetch(homes[i] = block.slots.home(prefixes[i]), 1);
  };
  for (std::size_t i = 0; i < lookahead; ++i) announce(0, i);
  for (std::size_t next = lookahead; next <= block.words; next += lookahead) {
    std::uint32_t misses = 0;
    for (std::size_t i = 0; i < lookahead; ++i) {
      misses |= ((homes[i]->prefix != prefixes[i]) | (prefixes[i].tag() == KeyPrefix::long_tag))
                << i;
      ++homes[i]->number;
      announce(next, i);
    }
    missed = list_bits(misses, next - lookahead, missed);
  }
  return missed;
}

std::uint16_t* guess_portable(const Block& block, std::uint16_t* missed) {
  return guess(block, missed);
}

/// Takes back the wrong guesses, and counts those words properly.
void correct(const Block block, std::span<const std::uint16_t> missed, Table& table) {
  constexpr std::size_t ahead = 8;
  const auto home_of = [&](Bytes word) {
    return block.slots.home(KeyPrefix::of_padded(word), word);
  };
  for (std::size_t i = 0; i < missed.size(); ++i) {
    if (i + ahead < missed.size()) {
      const Entry* const coming = home_of(block.word(missed[i + ahead]));
      __builtin_prefetch(coming, 1);
      __builtin_prefetch(coming + 2, 1);
    }
    const Bytes word = block.word(missed[i]);
    const KeyPrefix prefix = KeyPrefix::of_padded(word);
    --block.slots.home(prefix)->number;
    table.fold_at(block.slots.home(prefix, word), prefix, word, 1);
  }
}

struct Loops {
  std::uint16_t* (*find_edges)(const char* text, std::uint16_t* to);
  std::uint16_t* (*guess)(const Block& block, std::uint16_t* missed);
};

#ifdef __x86_64__

/// By a byte's low four bits, the white space that has them.
__m128i spaces_by_nibble() {
  return _mm_setr_epi8(' ', 0, 0, 0, 0, 0, 0, 0, 0, '\t', '\n', '\v', '\f', '\r', 0, 0);
}

[[gnu::target("avx2,bmi,bmi2")]] std::uint16_t* find_edges_avx2(const char* text,
                                                                std::uint16_t* to) {
  const __m256i table = _mm256_broadcastsi128_si256(spaces_by_nibble());
  EdgeFinder edges_of;
  for (std::size_t at = 0; at < block_bytes; at += 64) {
    std::uint64_t spaces = 0;
    for (int i = 0; i < 64; i += 32) {
      const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(text + at + i));
      const __m256i found = _mm256_cmpeq_epi8(_mm256_shuffle_epi8(table, bytes), bytes);
      spaces |= std::uint64_t{static_cast<std::uint32_t>(_mm256_movemask_epi8(found))} << i;
    }
    to = list_bits(edges_of(~spaces), at, to);
  }
  return to;
}

[[gnu::target("avx512f,avx512bw,avx512vbmi2,popcnt")]] std::uint16_t* find_edges_avx512(
    const char* text, std::uint16_t* to) {
  const __m512i table = _mm512_maskz_broadcast_i32x4(0xffff, spaces_by_nibble());
  std::uint8_t ramp[64];
  std::iota(ramp, ramp + 64, 0);
  const __m512i places = _mm512_loadu_si512(ramp);
  EdgeFinder edges_of;
  for (std::size_t at = 0; at < block_bytes; at += 64) {
    const __m512i bytes = _mm512_loadu_si512(text + at);
    const auto edges = edges_of(_mm512_cmpneq_epi8_mask(_mm512_shuffle_epi8(table, bytes), bytes));
    const __m512i packed = _mm512_maskz_compress_epi8(edges, places);
    const __m512i offset = _mm512_set1_epi16(static_cast<short>(at));
    const __m256i first = _mm512_maskz_extracti64x4_epi64(0xf, packed, 0);
    _mm512_storeu_si512(to, _mm512_add_epi16(_mm512_cvtepu8_epi16(first), offset));
    if (std::popcount(edges) > 32) {
      const __m256i second = _mm512_maskz_extracti64x4_epi64(0xf, packed, 1);
      _mm512_storeu_si512(to + 32, _mm512_add_epi16(_mm512_cvtepu8_epi16(second), offset));
    }
    to += std::popcount(edges);
  }
  return to;
}

[[gnu::target("avx2,bmi,bmi2")]] std::uint16_t* guess_avx2(const Block& block,
                                                           std::uint16_t* missed) {
  return guess(block, missed);
}

#define WIDE gnu::target("avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2,bmi,bmi2")

/// The prefixes of eight words, one in each 16-byte lane of two vectors.
struct Eight {
  __m512i even, odd;
  std::uint8_t are_long;
};

/// From every other one of eight addresses. Gathers are slower than this on many CPUs.
template <class Address>
[[WIDE, gnu::always_inline]] inline __m512i load_lanes(std::size_t first, Address address) {
  const auto at = [&](std::size_t i) {
    return reinterpret_cast<const __m128i*>(address(first + i));
  };
  __m512i lanes = _mm512_maskz_broadcast_i32x4(0xffff, _mm_loadu_si128(at(0)));
  lanes = _mm512_mask_broadcast_i32x4(lanes, 0x00f0, _mm_loadu_si128(at(2)));
  lanes = _mm512_mask_broadcast_i32x4(lanes, 0x0f00, _mm_loadu_si128(at(4)));
  return _mm512_mask_broadcast_i32x4(lanes, 0xf000, _mm_loadu_si128(at(6)));
}

using Words = std::uint64_t __attribute__((vector_size(64)));

/// The first or the second halves of the eight prefixes, in order.
[[WIDE, gnu::always_inline]] inline Words lows(__m512i even, __m512i odd) {
  return Words(_mm512_maskz_unpacklo_epi64(0xff, even, odd));
}

[[WIDE, gnu::always_inline]] inline Words highs(__m512i even, __m512i odd) {
  return Words(_mm512_maskz_unpackhi_epi64(0xff, even, odd));
}

/// As `KeyPrefix::of_padded`. Each lane's size is in all its bytes.
[[WIDE, gnu::always_inline]] inline __m512i cut(__m512i bytes, __m512i sizes) {
  constexpr std::uint64_t low = 0x0706050403020100, high = 0x7f0e0d0c0b0a0908;
  const auto places = __m512i(Words{low, high, low, high, low, high, low, high});
  const __m512i tags = _mm512_maskz_add_epi8(0x8000800080008000, sizes, _mm512_set1_epi8(1));
  return _mm512_mask_mov_epi8(tags, _mm512_cmplt_epu8_mask(places, sizes), bytes);
}

[[WIDE, gnu::always_inline]] inline void announce(const Block& block, std::size_t first,
                                                  Eight& prefixes, Entry** homes) {
  static_assert(KeyPrefix::long_tag == 16 + 1);
  const std::uint16_t* const edges = block.edges + 2 * first;
  const auto spans = Words(_mm512_maskz_cvtepu32_epi64(
      0xff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(edges))));
  const __m512i most = _mm512_set1_epi64(16);
  const __m512i sizes = _mm512_min_epu16(__m512i((spans >> 16) - (spans & 0xffff)), most);
  const auto start = [&](std::size_t i) { return block.text + edges[2 * i]; };
  prefixes.even = cut(load_lanes(0, start), _mm512_shuffle_epi8(sizes, _mm512_set1_epi8(0)));
  prefixes.odd = cut(load_lanes(1, start), _mm512_shuffle_epi8(sizes, _mm512_set1_epi8(8)));
  prefixes.are_long = _mm512_cmpeq_epi64_mask(sizes, most);

  const Table::Slots& slots = block.slots;
  const Words sums = lows(prefixes.even, prefixes.odd) * slots.seeds.first +
                     highs(prefixes.even, prefixes.odd) * slots.seeds.second;
  const Words indices = (sums ^ sums >> 32) * slots.mixer >> slots.shift;
  _mm512_store_si512(homes, __m512i(indices * sizeof(Entry) + std::uintptr_t(slots.entries)));
}

[[WIDE]] std::uint16_t* guess_avx512(const Block& given, std::uint16_t* missed) {
  // Homes are computed a group before they are fetched, as a vector's lanes are slow to read back.
  constexpr std::size_t ring = 2 * lookahead;
  const Block block = given;
  Eight prefixes[ring / 8];
  alignas(64) Entry* homes[ring];
  for (std::size_t i = 0; i < ring; i += 8) announce(block, i, prefixes[i / 8], homes + i);
  for (std::size_t i = 0; i < lookahead; ++i) __builtin_prefetch(homes[i], 1);
  for (std::size_t first = 0; first + lookahead <= block.words; first += lookahead) {
    std::uint32_t misses = 0;
    for (std::size_t i = 0; i < lookahead; i += 8) {
      const std::size_t at = (first + i) % ring;
      Eight& eight = prefixes[at / 8];
      Entry* now[8];
#pragma GCC unroll 8
      for (std::size_t j = 0; j < 8; ++j) {
        __builtin_prefetch(homes[(at ^ lookahead) + j], 1);
        now[j] = homes[at + j];
      }
      const auto home = [&](std::size_t j) { return now[j]; };
      const __m512i even = load_lanes(0, home) ^ eight.even, odd = load_lanes(1, home) ^ eight.odd;
      const auto differences = __m512i(lows(even, odd) | highs(even, odd));
      misses |= std::uint32_t(_mm512_test_epi64_mask(differences, differences) | eight.are_long)
                << i;
      announce(block, first + ring + i, eight, homes + at);
#pragma GCC unroll 8
      for (Entry* const entry : now) ++entry->number;
    }
    const __m512i ramp =
        _mm512_set_epi16(31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13,
                         12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i numbers = _mm512_add_epi16(ramp, _mm512_set1_epi16(static_cast<short>(first)));
    _mm512_storeu_si512(missed, _mm512_maskz_compress_epi16(misses, numbers));
    missed += std::popcount(misses);
  }
  return missed;
}

#endif

Loops loops_for([[maybe_unused]] const std::string& isa) {
#ifdef __x86_64__
  if (isa != "portable" && __builtin_cpu_supports("bmi2")) {
    const bool is_wide = isa == "avx512" && __builtin_cpu_supports("avx512vbmi2") &&
                         __builtin_cpu_supports("avx512dq");
    return is_wide ? Loops{find_edges_avx512, guess_avx512} : Loops{find_edges_avx2, guess_avx2};
  }
#endif
  return {find_edges_portable, guess_portable};
}

/// Emits the first word, if there is one, and takes it off.
void take_word(Bytes& text, Table& table) {
  static constexpr std::int64_t one = 1;
  const auto start = std::find_if_not(text.begin(), text.end(), is_space);
  const auto end = std::find_if(start, text.end(), is_space);
  if (start != end) table.emit({{start, end}, bytes_of(one)});
  text = {end, text.end()};
}

}  // namespace

void count_words(Bytes text, Table& table, const std::string& isa) {
  const Reducer& reducer = table.reducer();
  const bool adds_up =
      !reducer.function && !reducer.fold.real &&
      (reducer.fold.operation == Fold::sum || reducer.fold.operation == Fold::count);
  const Loops loops = loops_for(isa);
  Edges edges;
  std::array<std::uint16_t, Table::max_reserve + 64> missed;
  // The text never starts within a word, and 16 bytes are read wherever a word starts.
  while (adds_up && text.size() >= block_bytes + sizeof(KeyPrefix)) {
    const std::size_t count = loops.find_edges(text.data(), edges.data()) - edges.data();
    const std::size_t whole_bytes = count % 2 == 0 ? block_bytes : edges[count - 1];
    std::fill_n(edges.data() + count / 2 * 2, 4 * lookahead, 0);
    const Block block{text.data(), edges.data(), count / 2, table.reserve(count / 2)};
    std::uint16_t* end = loops.guess(block, missed.data());
    for (std::size_t i = block.words / lookahead * lookahead; i < block.words; ++i) {
      ++block.slots.home(KeyPrefix::of_padded(block.word(*end++ = i)))->number;
    }
    correct(block, {missed.data(), end}, table);
    text.remove_prefix(whole_bytes);
    if (whole_bytes == 0) take_word(text, table);
  }
  while (!text.empty()) take_word(text, table);
}

}  // namespace hetstage::mapreduce
