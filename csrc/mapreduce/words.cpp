#include "mapreduce/words.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hetstage::mapreduce {
namespace {

constexpr std::size_t block_bytes = 2 * Table::most_room;
constexpr std::size_t lookahead = 32;  ///< Words between the fetch of a slot and its use.

/// Where words start and end, by turns, with room for a vector's surplus.
using Edges = std::array<std::uint16_t, block_bytes + 64 + 2 * lookahead>;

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

/// By a word's size, up to 16: what makes its head of the 16 bytes at its start.
struct Cutter {
  std::uint64_t low, high, tag, unused;
};

constexpr auto cutters = [] {
  std::array<Cutter, 17> all{};
  const auto mask = [](std::size_t bytes) { return bytes >= 8 ? ~0ull : (1ull << 8 * bytes) - 1; };
  for (std::size_t size = 0; size < 16; ++size) {
    all[size] = {mask(size), size > 8 ? mask(size - 8) : 0, std::uint64_t{size + 1} << 56};
  }
  all[16].tag = 0xfeull << 56;  // No slot has this tag, so long words are left for later.
  return all;
}();

/// Most words are in their home slot, and are counted without a branch. The others are listed.
[[gnu::always_inline]] inline void count_block(const char* text, const std::uint16_t* edges,
                                               std::size_t words, Table& table) {
  const Table::Slots slots = table.make_room(words);
  struct alignas(32) Word {
    Head head;
    Entry* home;
  };
  const auto word_at = [&](std::size_t i) {
    const char* const start = text + edges[2 * i];
    const Cutter& cut = cutters[std::min<std::size_t>(edges[2 * i + 1] - edges[2 * i], 16)];
    const Head head{load<std::uint64_t>(start) & cut.low,
                    (load<std::uint64_t>(start + 8) & cut.high) | cut.tag};
    return Word{head, slots.home(slots.hasher(head))};
  };
  Word coming[lookahead];
  const auto announce = [&](std::size_t i) {
    __builtin_prefetch((coming[i % lookahead] = word_at(i)).home, 1);
  };

  std::uint16_t missed[Table::most_room + lookahead];
  std::size_t misses = 0;
  for (std::size_t i = 0; i < lookahead; ++i) announce(i);
  for (std::size_t i = 0; i < words; ++i) {
    const Word& word = coming[i % lookahead];
    const bool is_home = word.home->head == word.head;
    word.home->number += is_home;
    missed[misses] = i;
    misses += !is_home;
    announce(i + lookahead);
  }

  const auto announce_miss = [&](std::size_t miss) {
    __builtin_prefetch((coming[miss % lookahead] = word_at(missed[miss])).home + 2, 1);
  };
  std::fill_n(missed + misses, lookahead, 0);
  for (std::size_t miss = 0; miss < lookahead; ++miss) announce_miss(miss);
  for (std::size_t miss = 0; miss < misses; ++miss) {
    const Word& word = coming[miss % lookahead];
    if (word.head.tag() != 0xfe) {
      table.fold_at(word.home, word.head, {}, 1);
    } else {
      const Bytes key(text + edges[2 * missed[miss]], text + edges[2 * missed[miss] + 1]);
      table.fold_at(slots.home(slots.hasher.of_long(key)), Head::of(key), key, 1);
    }
    announce_miss(miss + lookahead);
  }
}

struct Loops {
  std::uint16_t* (*find_edges)(const char* text, std::uint16_t* to);
  void (*count)(const char* text, const std::uint16_t* edges, std::size_t words, Table& table);
};

void count_portable(const char* text, const std::uint16_t* edges, std::size_t words, Table& table) {
  count_block(text, edges, words, table);
}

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

[[gnu::target("avx2,bmi,bmi2")]] void count_avx2(const char* text, const std::uint16_t* edges,
                                                 std::size_t words, Table& table) {
  count_block(text, edges, words, table);
}

#endif

Loops loops_for([[maybe_unused]] const std::string& isa) {
#ifdef __x86_64__
  if (isa != "portable" && __builtin_cpu_supports("bmi2")) {
    const bool is_wide = isa == "avx512" && __builtin_cpu_supports("avx512vbmi2");
    return {is_wide ? find_edges_avx512 : find_edges_avx2, count_avx2};
  }
#endif
  return {find_edges_portable, count_portable};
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
  // The text never starts within a word, and a head's 16 bytes are read wherever a word starts.
  while (adds_up && text.size() >= block_bytes + sizeof(Head)) {
    const std::size_t count = loops.find_edges(text.data(), edges.data()) - edges.data();
    const std::size_t whole_bytes = count % 2 == 0 ? block_bytes : edges[count - 1];
    std::fill_n(edges.data() + count / 2 * 2, 2 * lookahead, 0);
    loops.count(text.data(), edges.data(), count / 2, table);
    text.remove_prefix(whole_bytes);
    if (whole_bytes == 0) take_word(text, table);
  }
  while (!text.empty()) take_word(text, table);
}

}  // namespace hetstage::mapreduce
