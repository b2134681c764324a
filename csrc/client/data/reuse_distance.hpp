#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace hetstage::client {

/// Notes that this thread fills an array. Returns how many bytes it has filled since it last began
/// to fill that array, and so whether the array can still be in the cache. The variables of a step
/// thus count together. For an array that it does not know, that is just its size.
inline std::size_t note_reuse_distance(const std::byte* array, std::size_t size_bytes) {
  constexpr std::size_t min_noted_bytes = 64 << 10;
  if (size_bytes < min_noted_bytes) return size_bytes;

  struct Filled {
    const std::byte* array;
    std::size_t total_bytes;  ///< Of all arrays, when it was done.
  };
  thread_local std::array<Filled, 251> recent{};
  thread_local std::size_t total_bytes = 0;
  total_bytes += size_bytes;
  Filled& last = recent[reinterpret_cast<std::uintptr_t>(array) / min_noted_bytes % recent.size()];
  const auto distance = last.array == array ? total_bytes - last.total_bytes : size_bytes;
  last = {array, total_bytes};
  return distance;
}

}  // namespace hetstage::client
