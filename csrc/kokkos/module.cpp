#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "kokkos/run.hpp"

namespace hetstage::kokkos {
namespace {

namespace py = pybind11;
using namespace kernels;
using Host = Kokkos::DefaultHostExecutionSpace;
using Device = Kokkos::DefaultExecutionSpace;

/// Kokkos takes calls from one thread at a time.
std::mutex turn;
/// The threads that the callers who hold or await `turn` may use. The holder borrows them all.
std::atomic<unsigned> threads_offered = 0;

std::unique_lock<std::mutex> take_turn() {
  std::unique_lock lock(turn);
  if (!Kokkos::is_initialized()) throw std::runtime_error("Kokkos has been finalized");
  return lock;
}

/// With the GIL held. A Kokkos that the program has started itself is the program's to finalize.
void initialize(int device = -1) {
  static bool done = false;
  if (std::exchange(done, true) || Kokkos::is_initialized()) return;
  char program[] = "hetstage", quiet[] = "--kokkos-disable-warnings";
  std::string choice = "--kokkos-device-id=" + std::to_string(device);
  char* arguments[] = {program, quiet, device < 0 ? nullptr : choice.data(), nullptr};
  int count = device < 0 ? 2 : 3;
  Kokkos::initialize(count, arguments);
  py::module_::import("atexit").attr("register")(py::cpp_function([] {
    const std::scoped_lock lock(turn);
    Kokkos::finalize();
  }));
}

void on_host(Job job, Options options) {
  struct Offer {
    unsigned threads;
    ~Offer() { threads_offered -= threads; }
  } const offer{options.threads};
  threads_offered += offer.threads;
  const auto lock = take_turn();
  options.threads = threads_offered;
  run(Host(), std::move(job), options);
}

void on_device(Job job, Options options) {
  const auto lock = take_turn();
  run(Device(), std::move(job), options);
}

void on_host_teams(Job job, Options) {
  const auto lock = take_turn();
  run_teams(Host(), job);
  Host().fence();
}

template <void Run(Job, Options)>
py::capsule capsule() {
  initialize();
  return py::capsule(&BackendOf<Run>::backend, Backend::capsule_name);
}

/// The number of Kokkos' device, which is `wanted` unless it has one already, and its stream.
py::object device_queue([[maybe_unused]] int wanted) {
#ifdef KOKKOS_ENABLE_CUDA
  initialize(wanted);
  const auto lock = take_turn();
  const Device space;
  return py::make_tuple(space.cuda_device(), reinterpret_cast<std::uintptr_t>(space.cuda_stream()));
#else
  return py::none();
#endif
}

/// What a Kokkos program would do without hetstage, for the benchmarks to compare with.
void deep_copy(py::array_t<double, py::array::f_style> to,
               const py::array_t<double, py::array::c_style>& from) {
  if (to.ndim() != 3 || from.ndim() != 3 || !std::equal(to.shape(), to.shape() + 3, from.shape())) {
    throw py::value_error("deep_copy takes two arrays of one shape, with three axes");
  }
  initialize();
  const auto lock = take_turn();
  const std::size_t x = to.shape(0), y = to.shape(1), z = to.shape(2);
  Kokkos::deep_copy(Kokkos::View<double***, Kokkos::LayoutLeft, Host>(to.mutable_data(), x, y, z),
                    Kokkos::View<const double***, Kokkos::LayoutRight, Host>(from.data(), x, y, z));
}

}  // namespace
}  // namespace hetstage::kokkos

PYBIND11_MODULE(_kokkos, kokkos_module) {
  using namespace hetstage::kokkos;
  kokkos_module.doc() = "The copy kernels on Kokkos. Private: use the hetstage package.";
  kokkos_module.def("backend", &capsule<on_host>, "For host memory.");
  kokkos_module.def("device_backend", &capsule<on_device>,
                    "For `device_space`'s memory. Only queues.");
  kokkos_module.def("device_queue", &device_queue);
  kokkos_module.def("team_backend", &capsule<on_host_teams>, "The GPU's kernel, on the host.");
  kokkos_module.def("deep_copy", &deep_copy, py::arg("to").noconvert(),
                    py::arg("source").noconvert());
  kokkos_module.def("concurrency", [] {
    initialize();
    return Host().concurrency();
  });
  kokkos_module.attr("host_space") = Host::name();
  kokkos_module.attr("device_space") = Device::name();
}
