#pragma once

#include "kernels/job.hpp"

namespace hetstage::kernels {

/// The shape of a job's tiles: small enough for the cache, with long runs in sources and targets.
Dims choose_tile(const Job& job);

}  // namespace hetstage::kernels
