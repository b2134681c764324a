#pragma once

// Private. Runs the kernel of tile_kernel.hpp with Kokkos. It works on any execution space, but a
// host does better with the library's vector loops. C++17.

#include <Kokkos_Core.hpp>

#include "tiling.hpp"

namespace hetstage::detail {

template <class Space>
inline constexpr bool is_host = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

template <class Space, class Kernel>
struct TeamCopy {
  // The hint passes the functor as the kernel's argument. Otherwise one of this size goes through
  // constant memory, and each launch waits for the one before.
  using Policy = Kokkos::TeamPolicy<Space, Kokkos::LaunchBounds<team_size, resident_teams>,
                                    Kokkos::Experimental::WorkItemProperty::HintLightWeight_t>;

  TilePlan plan;

  KOKKOS_FUNCTION void operator()(const typename Policy::member_type& team) const {
    void* const scratch = team.team_shmem().get_shmem_aligned(plan.scratch_bytes, 16);
    const Kernel kernel(plan, team.league_rank(), scratch);
    if constexpr (is_host<Space>) {
      kernel.run_serially();
    } else {
      kernel.run([&](const auto& step) {
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, int{team_size}), step);
        team.team_barrier();
      });
    }
  }

  void launch(const Space& space) const {
    Policy policy(space, static_cast<int>(plan.tiles), is_host<Space> ? 1 : team_size);
    policy.set_scratch_size(0, Kokkos::PerTeam(plan.scratch_bytes + 16));
    Kokkos::parallel_for("hetstage::copy_tiles", policy, *this);
  }
};

/// Queues a copy on `space`, which must be able to reach both arrays.
template <class Space>
void copy_tiles(const Space& space, const Copy& copy) {
  if (copy.from && std::all_of(copy.shape, copy.shape + copy.ndim, [](auto n) { return n == 1; })) {
    using Memory = typename Space::memory_space;
    const Kokkos::View<char*, Memory> to(static_cast<char*>(copy.to), copy.element_bytes);
    const Kokkos::View<const char*, Memory> from(static_cast<const char*>(copy.from), to.size());
    return Kokkos::deep_copy(space, to, from);
  }
  // Kokkos takes over 2 KiB of scratch memory for itself.
  const TilePlan plan = Tiling(copy, 45 << 10, !is_host<Space>).plan();
  with_kernel(plan, [&](auto kernel) {
    TeamCopy<Space, typename decltype(kernel)::type>{plan}.launch(space);
  });
}

}  // namespace hetstage::detail
