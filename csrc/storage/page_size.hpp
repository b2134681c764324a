#pragma once

#include <unistd.h>

#include <cstddef>

namespace hetstage::storage {

inline std::size_t page_bytes() { return ::sysconf(_SC_PAGESIZE); }

inline std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

}  // namespace hetstage::storage
