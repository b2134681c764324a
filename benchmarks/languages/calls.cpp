// The calls of calls.c, with Kokkos' views on the host. An error ends the benchmark.

#include <Kokkos_Core.hpp>
#include <Kokkos_StagingSpace.hpp>

using Host = Kokkos::View<double**, Kokkos::LayoutRight, Kokkos::HostSpace>;
using Staged = Kokkos::View<double**, Kokkos::LayoutRight, Kokkos::StagingSpace>;
namespace Staging = Kokkos::Staging;

extern "C" int begin() {
  Kokkos::initialize();
  Staging::initialize();
  return 0;
}

extern "C" int end() {
  Staging::finalize();
  Kokkos::finalize();
  return 0;
}

extern "C" int put(const char* name, double* data, int n, int steps) {
  const Host block(data, n, n);
  const Staged staged(std::string(name), n, n);
  Staging::set_global_shape(staged, n, n);
  for (int step = 0; step < steps; ++step) {
    Staging::set_version(staged, step);
    Kokkos::deep_copy(staged, block);
  }
  return 0;
}

extern "C" int get(const char* name, double* data, int n, int steps) {
  const Host out(data, n, n);
  const Staged staged(std::string(name), n, n);
  for (int step = 0; step < steps; ++step) {
    Staging::set_version(staged, step);
    Kokkos::deep_copy(out, staged);
  }
  return 0;
}

extern "C" int follow(const char* name, double* data, int n, int steps) {
  const Host out(data, n, n);
  const Staged staged(std::string(name), n, n);
  while (Staging::next_version(staged)) Kokkos::deep_copy(out, staged);
  return Staging::version(staged) != steps - 1;
}
