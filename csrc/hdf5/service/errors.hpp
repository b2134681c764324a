#pragma once

#include <cstdio>
#include <stdexcept>

#include "base/text.hpp"

namespace hetstage::hdf5 {

/// Fails the program's call of HDF5 with this message.
template <class... Part>
[[noreturn]] void refuse(const Part&... parts) {
  throw std::runtime_error(text(parts...));
}

/// For causes that a program would not show: netCDF reports them all as "HDF error".
inline void print_warning(const std::string& message) {
  std::fprintf(stderr, "hetstage: %s\n", message.c_str());
}

}  // namespace hetstage::hdf5
