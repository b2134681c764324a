// The Kokkos half of `python -m benchmarks.gpu`. Prints ratios of interleaved medians, as JSON.
// Usage: ADDRESS f4|f8 X Y Z ROUNDS CALLS

#include <cuda_runtime.h>

#include <Kokkos_StagingSpace.hpp>
#include <cstdio>
#include <functional>

namespace {

namespace Staging = Kokkos::Staging;
using Box = Kokkos::MDRangePolicy<Kokkos::Rank<3>>;

struct Trial {
  int calls;
  std::function<void()> action;
  std::function<void()> before = action;  ///< Untimed.
};

std::vector<double> interleaved_medians(const std::vector<Trial>& trials, int rounds) {
  constexpr int warmup = 2;
  std::vector<std::vector<double>> seconds(trials.size());
  for (int round = -warmup; round < rounds; ++round) {
    for (std::size_t number = 0; number < trials.size(); ++number) {
      const Trial& trial = trials[number];
      trial.before();
      Kokkos::fence();
      const Kokkos::Timer timer;
      for (int call = 0; call < trial.calls; ++call) trial.action();
      Kokkos::fence();
      if (round >= 0) seconds[number].push_back(timer.seconds() / trial.calls);
    }
  }
  std::vector<double> medians;
  for (auto& values : seconds) {
    std::sort(values.begin(), values.end());
    medians.push_back(values[values.size() / 2]);
  }
  return medians;
}

template <class Real>
KOKKOS_FUNCTION Real value_at(int i, int j, int k) {
  return (i * 1009 + j) * 1013 % 8191 + k / Real(1024);
}

/// And clears the view.
template <class View>
void check(const View& view) {
  using Real = typename View::value_type;
  const Box box({0, 0, 0}, {view.extent_int(0), view.extent_int(1), view.extent_int(2)});
  long wrong = 0;
  Kokkos::parallel_reduce(
      box,
      KOKKOS_LAMBDA(int i, int j, int k, long& count) {
        count += view(i, j, k) != value_at<Real>(i, j, k);
      },
      wrong);
  if (wrong > 0) throw std::runtime_error("the result is wrong");
  Kokkos::deep_copy(view, 0);
}

template <class Real>
void measure(int x, int y, int z, int rounds, int calls) {
  const Kokkos::Cuda space;
  const Kokkos::View<Real***, Kokkos::LayoutRight> right("right", x, y, z);
  const Kokkos::View<Real***, Kokkos::LayoutLeft> left("left", x, y, z), got("got", x, y, z);
  const Kokkos::View<Real*, Kokkos::CudaHostPinnedSpace> pinned("pinned", right.size());
  const Kokkos::View<Real***, Kokkos::LayoutRight, Kokkos::StagingSpace> staged("u", x, y, z);
  Kokkos::parallel_for(
      Box({0, 0, 0}, {x, y, z}),
      KOKKOS_LAMBDA(int i, int j, int k) { right(i, j, k) = value_at<Real>(i, j, k); });
  const auto memcpy = [&](Real* to, const Real* from) {
    return [=] {
      cudaMemcpyAsync(to, from, right.size() * sizeof(Real), cudaMemcpyDefault,
                      space.cuda_stream());
    };
  };
  const auto forget = [] { hetstage_delete_all(Staging::stage(), "u"); };
  const auto nothing = [] {};

  const auto on_device =
      interleaved_medians({{calls, memcpy(got.data(), right.data())},
                           {calls, [&] { Kokkos::deep_copy(space, got, right); }},
                           {calls, [&] { Staging::reorganize(space, left, right); }}},
                          rounds);
  check(got);
  const auto moves = interleaved_medians({{1, memcpy(pinned.data(), left.data()), nothing},
                                          {1, [&] { Kokkos::deep_copy(staged, left); }, forget},
                                          {1, memcpy(right.data(), pinned.data()), nothing},
                                          {1, [&] { Kokkos::deep_copy(got, staged); }, nothing}},
                                         rounds);
  check(left);
  check(got);
  forget();
  std::printf(R"({"deep_copy": %g, "reorganize": %g, "put": %g, "get": %g})",
              on_device[1] / on_device[0], on_device[2] / on_device[0], moves[0] / moves[1],
              moves[2] / moves[3]);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 8) return 2;
  const Kokkos::ScopeGuard kokkos;
  Staging::initialize(arguments[1]);
  const auto number = [&](int index) { return std::stoi(arguments[index]); };
  const auto run = arguments[2] == std::string("f4") ? measure<float> : measure<double>;
  run(number(3), number(4), number(5), number(6), number(7));
}
