#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <exception>
#include <vector>

#include "include/hetstage/tiles.hpp"
#include "kernels/device_copy.hpp"
#include "kernels/plan.hpp"

namespace hetstage::kokkos {

/// Does a job on a host's execution space with the native kernels' vector loops.
template <class Space>
void run_plan(const Space& space, kernels::Job job, kernels::Options options) {
  options.threads = std::min<unsigned>(options.threads, space.concurrency());
  const kernels::Plan plan(std::move(job), options);
  std::vector<std::exception_ptr> errors(plan.pieces());
  const Kokkos::RangePolicy<Space> pieces(space, 0, plan.pieces(), Kokkos::ChunkSize(1));
  Kokkos::parallel_for("hetstage::copy_pieces", pieces, [&](unsigned piece) {
    try {
      plan.run(piece);
    } catch (...) {
      errors[piece] = std::current_exception();
    }
  });
  space.fence();
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

/// Queues a job on `space`, which must be able to reach its arrays: one kernel for each field.
template <class Space>
void run_teams(const Space& space, const kernels::Job& job) {
  kernels::for_each_copy(job, [&](const kernels::SimpleCopy& copy) {
    detail::copy_tiles(space, kernels::to_device_copy(copy));
  });
}

/// Does a copy, split or join on `space`, which must be able to reach its arrays. On a device it
/// is only queued: fence `space` before looking at the result.
template <class Space>
void run(const Space& space, kernels::Job job, const kernels::Options& options = {}) {
  static_assert(Kokkos::is_execution_space<Space>::value,
                "hetstage::kokkos::run takes an execution space instance, such as "
                "Kokkos::DefaultExecutionSpace(), as its first argument");
  if constexpr (detail::is_host<Space>) {
    run_plan(space, std::move(job), options);
  } else {
    run_teams(space, job);
  }
}

}  // namespace hetstage::kokkos
