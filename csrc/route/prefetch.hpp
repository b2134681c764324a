#pragma once

// Nearly every line that a call on a route touches was last in another core's cache. Asking for
// them early and together makes their latencies overlap.

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace hetstage::route {

/// The hardware follows a longer run by itself.
inline constexpr std::int64_t max_prefetch_bytes = 2 << 10;

inline void prefetch_to_read(const void* first, std::int64_t bytes = 1) {
  for (std::int64_t at = 0; at < std::min(bytes, max_prefetch_bytes); at += 64) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + at);
  }
}

inline void prefetch_to_write(const void* first, std::int64_t bytes = 1) {
  for (std::int64_t at = 0; at < std::min(bytes, max_prefetch_bytes); at += 64) {
    const std::byte& line = static_cast<const std::byte*>(first)[at];
#if defined(__x86_64__)
    asm("prefetchw %0" ::"m"(line));  // The builtin needs a compiler flag for this.
#else
    __builtin_prefetch(&line, 1);
#endif
  }
}

}  // namespace hetstage::route
