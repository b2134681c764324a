#pragma once

#include "kernels/copy.hpp"

namespace hetstage::kernels {

/// An array, and its place in a larger one.
struct Block {
  Source from;
  Dims at;
  Dims shape;
};

/// Copies blocks that do not overlap into one array, as `copy` would each. It is quicker for many
/// small ones, as it writes neighbours' rows together, and shares the blocks among the threads.
void gather(const Target& to, std::span<const Block> blocks, std::size_t element_bytes,
            const Options& options = {});

}  // namespace hetstage::kernels
