#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstring>

namespace hetstage::hdf5 {

/// As in wire/placeholder.hpp, which needs the C++ runtime.
inline constexpr char placeholder_start[] = "\x89HDF\r\n\x1a\nhetstage-placeholder ";
inline constexpr std::size_t placeholder_start_bytes = sizeof placeholder_start - 1;
/// Ordinary HDF5 files start with these too.
inline constexpr std::size_t signature_bytes = 8;

inline bool starts_like_placeholder(int file, std::size_t size_bytes = placeholder_start_bytes) {
  char start[placeholder_start_bytes] = {};
  return ::pread(file, start, size_bytes, 0) > 0 &&
         !std::memcmp(start, placeholder_start, size_bytes);
}

/// Of an open file. Empty if it has none.
struct PathOf {
  explicit PathOf(int file) {
    char link[32];
    std::snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (::readlink(link, text, sizeof text - 1) < 0) text[0] = 0;
  }

  char text[PATH_MAX] = {};
};

}  // namespace hetstage::hdf5
