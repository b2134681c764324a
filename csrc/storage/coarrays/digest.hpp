#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace hetstage::coarrays {

using Bytes = std::span<std::byte>;

/// XXH64 with the seed 0. It decides what has changed, for which 32 bits would be too few.
std::uint64_t digest(std::span<const std::byte> bytes);

/// The 64 bits at `address`, which need not be aligned.
inline std::uint64_t word_at(const void* address) {
  std::uint64_t word;
  __builtin_memcpy(&word, address, sizeof word);
  return word;
}

}  // namespace hetstage::coarrays
