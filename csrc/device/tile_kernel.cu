// The entry point of one tile kernel. scripts/generate-ptx compiles it for each UNIT and WORD.

#include "tile_kernel.hpp"

using namespace hetstage::detail;

extern "C" __global__ void __launch_bounds__(team_size, resident_teams)
    copy_tile(const TilePlan plan) {
  extern __shared__ Word16 scratch[];
  TileCopy<UNIT, WORD>(plan, blockIdx.x, scratch).run([](const auto& step) {
    step(threadIdx.x);
    __syncthreads();
  });
}
