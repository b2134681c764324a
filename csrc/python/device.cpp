#include <pybind11/stl.h>

#include "base/error.hpp"
#include "device/memory.hpp"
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

py::array stand_in(const py::dtype& dtype, const Dims& shape, Dims element_strides,
                   std::uintptr_t address, py::handle owner) {
  for (auto& stride : element_strides) stride *= dtype.itemsize();
  return array_over(dtype, shape, element_strides, reinterpret_cast<const std::byte*>(address),
                    owner);
}

/// NumPy exports the elements as the host's, and this amends what it has said.
py::capsule to_dlpack(py::handle owner, const py::array& elements, std::int32_t device,
                      std::optional<std::uint8_t> type_code) {
  struct DLTensorHead {
    void* data;
    std::int32_t device_type, device_id, ndim;
    std::uint8_t type_code;
  };
  constexpr std::int32_t cuda = 2;
  const py::dtype dtype =
      type_code ? py::dtype("u" + std::to_string(elements.itemsize())) : elements.dtype();
  const auto [data, strides] = source_of(elements);
  const py::capsule made =
      array_over(dtype, shape_of(elements), strides, data, owner).attr("__dlpack__")();
  auto& tensor = *made.get_pointer<DLTensorHead>();
  tensor.device_type = cuda;
  tensor.device_id = device;
  tensor.type_code = type_code.value_or(tensor.type_code);
  return made;
}

void gather(kernels::Job job, kernels::Options) {
  kernels::for_each_copy(job, [](const kernels::SimpleCopy& copy) {
    device::queue_elements(copy, device::default_stream());
  });
}

}  // namespace

void bind_device(py::module_ module) {
  py::class_<device::Context>(module, "Context")
      .def(py::init([](int number) {
        device::Context context;
        unlocked([&] { context = device::primary_context(number); });
        return context;
      }))
      .def_readonly("device", &device::Context::device)
      .def("uuid", device::uuid_of);
  py::class_<device::Buffer>(module, "Buffer", py::release_gil_before_calling_cpp_dtor())
      .def(py::init<const device::Context&, std::int64_t>())
      .def("address", [](const device::Buffer& self) {
        return reinterpret_cast<std::uintptr_t>(self.data());
      });
  py::class_<Transfer, std::shared_ptr<Transfer>>(module, "Transfer")
      .def(py::init(&transfer_for))
      .def("context", &Transfer::context)
      .def("upload", &upload)
      .def("interpose", &interpose);
  module.def("stand_in", stand_in);
  module.def("to_dlpack", to_dlpack);
  module.def("backend", [] {
    return py::capsule(&kernels::BackendOf<gather>::backend, kernels::Backend::capsule_name);
  });
}

}  // namespace hetstage::python
