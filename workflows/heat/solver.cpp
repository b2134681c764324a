// Heat spreads through a plate whose edges are held at 0.
//
// Each rank has a band of rows, and as many ghost rows as it makes sweeps between snapshots. It
// gets those from the last snapshot, so it needs no MPI. The views have the default layout:
// LayoutRight on CPUs and LayoutLeft on GPUs. Readers see the same u(i, j) either way.

#include <Kokkos_Core.hpp>
#include <Kokkos_StagingSpace.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>

using Field = Kokkos::View<double**>;
using Staged = Kokkos::View<double**, Kokkos::StagingSpace>;
using Cells = Kokkos::MDRangePolicy<Kokkos::Rank<2>>;

/// Rows `first` to `last - 1` of the variable "u".
Staged staged_rows(long first, long last, long rows, long columns) {
  Staged view("u", last - first, columns);
  Kokkos::Staging::set_lower_bound(view, first, 0);
  Kokkos::Staging::set_upper_bound(view, last - 1, columns - 1);
  Kokkos::Staging::set_global_shape(view, rows, columns);
  return view;
}

/// A hot disk and a warm bar.
void ignite(const Field& u, long first, long rows, long columns) {
  Kokkos::parallel_for(
      "ignite", Cells({0, 0}, {long(u.extent(0)), columns}), KOKKOS_LAMBDA(long i, long j) {
        const long row = first + i, down = row - rows / 3, right = j - columns / 4;
        const bool in_disk = 36 * (down * down + right * right) < rows * rows;
        const bool in_bar = 10 * row / rows == 7 && 2 * j > columns;
        u(i, j) = in_disk ? 100 : in_bar ? 60 : 0;
      });
}

/// The factors are powers of two, so fused multiply-adds round as plain ones do.
void sweep(const Field& next, const Field& u) {
  const long n = u.extent(0), m = u.extent(1);
  Kokkos::parallel_for(
      "sweep", Cells({0, 0}, {n, m}), KOKKOS_LAMBDA(long i, long j) {
        const double vertical = (i > 0 ? u(i - 1, j) : 0) + (i + 1 < n ? u(i + 1, j) : 0);
        const double horizontal = (j > 0 ? u(i, j - 1) : 0) + (j + 1 < m ? u(i, j + 1) : 0);
        next(i, j) = (4 * u(i, j) + (vertical + horizontal)) / 8;
      });
}

void solve(long rows, long columns, long steps, long sweeps, long rank, long ranks) {
  const long first = rows * rank / ranks, last = rows * (rank + 1) / ranks;
  const long low = std::max(first - sweeps, 0L), high = std::min(last + sweeps, rows);
  const Staged mine = staged_rows(first, last, rows, columns);
  const Staged around = staged_rows(low, high, rows, columns);
  Field u("u", high - low, columns), next("next", high - low, columns);

  ignite(u, low, rows, columns);
  for (long step = 0; step < steps; ++step) {
    if (step > 0) {
      Kokkos::Staging::set_version(around, step - 1);
      Kokkos::deep_copy(u, around);
      for (long done = 0; done < sweeps; ++done, std::swap(u, next)) sweep(next, u);
    }
    const Kokkos::Staging::StepGuard snapshot(step);  // It ends with this scope.
    Kokkos::deep_copy(mine, Kokkos::subview(u, std::pair(first - low, last - low), Kokkos::ALL));
  }
  const bool is_left = std::is_same_v<Field::array_layout, Kokkos::LayoutLeft>;
  std::cout << steps << " steps on " << Field::execution_space::name() << ", in "
            << (is_left ? "LayoutLeft" : "LayoutRight") << std::endl;
}

int main(int argc, char** argv) try {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const char *rank = std::getenv("HETSTAGE_RANK"), *ranks = std::getenv("HETSTAGE_RANKS");
  if (argc != 5 || !rank || !ranks) throw std::runtime_error("run this with workflow.yaml");
  Kokkos::Staging::initialize();
  solve(std::stol(argv[1]), std::stol(argv[2]), std::stol(argv[3]), std::stol(argv[4]),
        std::stol(rank), std::stol(ranks));
  Kokkos::Staging::finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << std::endl;
  return 1;
}
