#pragma once

// Pairs in a rank's memory: how their keys are held, hashed and sorted.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "mapreduce/memory.hpp"
#include "mapreduce/pairs.hpp"

namespace hetstage::mapreduce {

/// A key's first 15 bytes, padded with zeros, and a tag: its size plus one, or `long_tag` for a
/// longer key. So prefixes compare as their keys do, and only an empty slot has a tag of 0.
struct KeyPrefix {
  static constexpr std::size_t max_bytes = 15;
  static constexpr std::uint8_t long_tag = 17;

  std::uint64_t low = 0, high = 0;

  static KeyPrefix of(Bytes key) {
    char bytes[16] = {};
    std::copy_n(key.data(), std::min(key.size(), max_bytes), bytes);
    bytes[15] = static_cast<char>(key.size() > max_bytes ? long_tag : key.size() + 1);
    return {load<std::uint64_t>(bytes), load<std::uint64_t>(bytes + 8)};
  }

  /// The same, if 16 bytes can be read at the key's start.
  static KeyPrefix of_padded(Bytes key);

  std::uint8_t tag() const { return high >> 56; }
  unsigned __int128 order() const {
    return static_cast<unsigned __int128>(__builtin_bswap64(low)) << 64 | __builtin_bswap64(high);
  }
  const char* bytes() const { return reinterpret_cast<const char*>(this); }
  bool operator==(const KeyPrefix& other) const {
    return ((low ^ other.low) | (high ^ other.high)) == 0;
  }
};

/// For each size of key up to 16: the masks and tag that turn the 16 bytes at its start into its
/// prefix.
struct alignas(32) PrefixMask {
  std::uint64_t low, high, tag;
};

inline constexpr auto prefix_masks = [] {
  std::array<PrefixMask, 17> all{};
  const auto mask = [](std::size_t bytes) { return bytes >= 8 ? ~0ull : (1ull << 8 * bytes) - 1; };
  for (std::size_t size = 0; size < 16; ++size) {
    all[size] = {mask(size), size > 8 ? mask(size - 8) : 0, std::uint64_t{size + 1} << 56};
  }
  all[16] = {all[15].low, all[15].high, std::uint64_t{KeyPrefix::long_tag} << 56};
  return all;
}();

inline KeyPrefix KeyPrefix::of_padded(Bytes key) {
  const PrefixMask& cut = prefix_masks[std::min<std::size_t>(key.size(), 16)];
  return {load<std::uint64_t>(key.data()) & cut.low,
          (load<std::uint64_t>(key.data() + 8) & cut.high) | cut.tag};
}

/// Two of them fill a cache line.
struct Entry {
  KeyPrefix prefix;
  std::int64_t number;  ///< The value, under a fold.
  const char* kept;     ///< The pair in an arena, if the key is long or the value is no number.

  bool is_long() const { return prefix.tag() == KeyPrefix::long_tag; }
  Bytes key() const {
    return is_long() ? Arena::pair_at(kept).key : Bytes(prefix.bytes(), prefix.tag() - 1);
  }
};

/// The default seeds choose a key's bucket, so they are part of the checkpoint's format.
struct Hasher {
  std::uint64_t first = 0x9e3779b97f4a7c15, second = 0xd6e8feb86659fd93;

  std::uint64_t operator()(KeyPrefix prefix) const {
    const auto product =
        static_cast<unsigned __int128>(prefix.low ^ first) * (prefix.high ^ second);
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
  }

  std::uint64_t of_long(Bytes key) const {
    std::uint64_t hash = key.size();
    const auto add = [&](const char* at) {
      hash = (*this)(KeyPrefix{load<std::uint64_t>(at), load<std::uint64_t>(at + 8) ^ hash}) + hash;
    };
    for (std::size_t at = 0; at + 16 < key.size(); at += 16) add(key.data() + at);
    add(key.data() + key.size() - 16);
    return hash;
  }

  std::uint64_t operator()(const Entry& entry) const {
    return entry.is_long() ? of_long(entry.key()) : (*this)(entry.prefix);
  }
};

/// Leaves the entries in `spare`, by bucket and then by key. Returns where each bucket ends.
std::vector<std::size_t> sort_into_buckets(std::span<Entry> entries, Entry* spare,
                                           std::size_t buckets);

}  // namespace hetstage::mapreduce
