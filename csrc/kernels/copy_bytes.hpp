#pragma once

#include <cstring>

#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {

/// std::memcpy, without the alignments at which the C library's is many times slower.
inline void copy_bytes(std::byte* to, const std::byte* from, std::int64_t bytes) {
  if (bytes < min_isa_copy_bytes) {
    std::memcpy(to, from, bytes);
  } else {
    active_isa().copy(to, from, bytes);
  }
}

}  // namespace hetstage::kernels
