#pragma once

#include <cstdint>
#include <random>

namespace hetstage {

/// From the system's entropy, so that no other process, not even a forked one, gets the same.
inline std::uint64_t random_bits() {
  thread_local std::random_device entropy;  // Slow to make, in a virtual machine.
  return std::uint64_t{entropy()} << 32 | entropy();
}

}  // namespace hetstage
