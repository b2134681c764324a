#pragma once

#include <vector>

#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {

/// The cache lines that a tile reads, in the order in which to prefetch them while the tile before
/// it is copied. The hardware cannot guess them: it stops at the end of each run and each page.
std::vector<Prefetcher::Line> lines_to_prefetch(const Job& job, const Dims& tile);

}  // namespace hetstage::kernels
