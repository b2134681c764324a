#include <pybind11/stl.h>

#include "base/error.hpp"
#include "device/transfer.hpp"
#include "kernels/device_copy.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"

namespace hetstage::python {
namespace {

using device::Transfer;

std::shared_ptr<Transfer> transfer_for(const std::vector<py::array>& arrays,
                                       const std::vector<std::uintptr_t>& streams) {
  try {
    const auto context = device::context_of(arrays.at(0).data());
    if (!context) {
      throw py::value_error(
          "the CUDA array is not in a device's memory. Pass it as a NumPy array.");
    }
    device::Access access;
    for (const auto stream : streams) access.streams.push_back(reinterpret_cast<void*>(stream));
    const auto transfer = std::make_shared<Transfer>(*context, std::move(access));
    for (const auto& array : std::span(arrays).subspan(1)) transfer->check_holds(array.data());
    return transfer;
  } catch (const Error& error) {
    throw py::value_error(error.what());
  }
}

void interpose(const Transfer& self, std::uintptr_t stream, const py::function& work) {
  unlocked([&] {
    self.run_in_stream_order(reinterpret_cast<void*>(stream), [&] {
      const py::gil_scoped_acquire locked;
      work();
    });
  });
}

void upload(const Transfer& self, py::array to, const py::array& from) {
  const kernels::Field<kernels::Target> whole{0, std::size_t(to.itemsize()), target_of(to)};
  const auto source = source_of(from);
  const Dims shape = shape_of(to);
  unlocked([&] { self.upload({&whole, 1}, source, {}, shape, whole.size_bytes); });
}

void gather(kernels::Job job, kernels::Options) {
  kernels::for_each_copy(job, [](const kernels::SimpleCopy& copy) {
    device::queue_elements(copy, device::default_stream());
  });
}

}  // namespace

void bind_device(py::module_ module) {
  py::class_<Transfer, std::shared_ptr<Transfer>>(module, "Transfer")
      .def(py::init(&transfer_for))
      .def("device", &Transfer::device)
      .def("upload", &upload)
      .def("interpose", &interpose);
  module.def("backend", [] {
    return py::capsule(&kernels::BackendOf<gather>::backend, kernels::Backend::capsule_name);
  });
}

}  // namespace hetstage::python
