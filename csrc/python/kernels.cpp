#include <pybind11/stl.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/buffers.hpp"
#include "kernels/simd/isa.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"

namespace hetstage::python {
namespace {

using namespace py::literals;
using kernels::Backend;

/// Each field's offset in the record, and its own array.
using FieldArrays = std::vector<std::pair<std::size_t, py::array>>;

const Backend native;

const Backend& backend_of(const std::optional<py::capsule>& capsule) {
  if (!capsule) return native;
  const void* backend = PyCapsule_GetPointer(capsule->ptr(), Backend::capsule_name);
  if (backend == nullptr) throw py::error_already_set();
  return *static_cast<const Backend*>(backend);
}

std::size_t element_bytes_of(const py::array& array) {
  constexpr std::uint64_t npy_item_hasobject = 1;
  if (array.dtype().flags() & npy_item_hasobject) {
    throw py::type_error("the kernels cannot copy Python objects. Use a fixed-size dtype.");
  }
  return array.itemsize();
}

/// A field's array has the records' axes and then those of its sub-array, which must be dense.
template <class Array>
auto fields_of(FieldArrays& arrays, const py::array& records, auto describe) {
  std::vector<kernels::Field<Array>> fields;
  for (auto& [offset_bytes, array] : arrays) {
    const auto ndim = records.ndim();
    if (array.ndim() < ndim || !std::equal(array.shape(), array.shape() + ndim, records.shape())) {
      throw py::value_error("a field's shape differs from the records'");
    }
    py::ssize_t size_bytes = element_bytes_of(array);
    for (auto axis = array.ndim(); axis-- > ndim; size_bytes *= array.shape(axis)) {
      if (array.size() > 0 && array.shape(axis) > 1 && array.strides(axis) != size_bytes) {
        throw py::value_error("a field's sub-array is not contiguous");
      }
    }
    if (std::cmp_greater(offset_bytes, records.itemsize()) ||
        std::cmp_greater(offset_bytes + size_bytes, records.itemsize())) {
      throw py::value_error("a field lies outside its record");
    }
    Dims strides;
    for (py::ssize_t axis = 0; axis < ndim; ++axis) strides.push_back(array.strides(axis));
    fields.push_back({offset_bytes, std::size_t(size_bytes), {describe(array), strides}});
  }
  return fields;
}

void copy(py::array to, const py::array& from, unsigned threads, std::size_t reuse_distance_bytes,
          const std::optional<py::capsule>& backend) {
  const auto shape = shape_of(from);
  const auto element_bytes = element_bytes_of(from);
  if (shape_of(to) != shape || element_bytes_of(to) != element_bytes) {
    throw py::value_error("the target differs from the source in shape or element size");
  }
  const auto target = target_of(to);
  const auto source = source_of(from);
  const auto kernel = backend_of(backend).copy;
  const py::gil_scoped_release unlocked;
  kernel(target, source, shape, element_bytes, {threads, reuse_distance_bytes});
}

void split_fields(FieldArrays to, const py::array& records, unsigned threads,
                  std::size_t reuse_distance_bytes, const std::optional<py::capsule>& backend) {
  const auto fields = fields_of<kernels::Target>(
      to, records, [](py::array& array) { return static_cast<std::byte*>(array.mutable_data()); });
  const auto source = source_of(records);
  const auto shape = shape_of(records);
  const auto record_bytes = element_bytes_of(records);
  const auto kernel = backend_of(backend).split_fields;
  const py::gil_scoped_release unlocked;
  kernel(fields, source, shape, record_bytes, {threads, reuse_distance_bytes});
}

void join_fields(py::array records, FieldArrays from, unsigned threads,
                 std::size_t reuse_distance_bytes, const std::optional<py::capsule>& backend) {
  const auto fields = fields_of<kernels::Source>(
      from, records, [](py::array& array) { return static_cast<const std::byte*>(array.data()); });
  const auto target = target_of(records);
  const auto shape = shape_of(records);
  const auto record_bytes = element_bytes_of(records);
  const auto kernel = backend_of(backend).join_fields;
  const py::gil_scoped_release unlocked;
  kernel(target, fields, shape, record_bytes, {threads, reuse_distance_bytes});
}

}  // namespace

void bind_kernels(py::module_ module) {
  const auto define = [&](const char* name, auto function) {
    module.def(name, function, "to"_a.noconvert(), "source"_a, "threads"_a = 1,
               "reuse_distance_bytes"_a = 0, "backend"_a = py::none());
  };
  define("copy", &copy);
  define("split_fields", &split_fields);
  define("join_fields", &join_fields);
  module.def("backend", [] { return py::capsule(&native, Backend::capsule_name); });

  module.def("isa", [] { return kernels::active_isa().name; });
  module.def("isas", &kernels::supported_isas);
  module.def("cap_isa", &kernels::cap_isa, "name"_a);

  py::class_<kernels::Buffer>(module, "Buffer", py::buffer_protocol())
      .def(py::init<std::size_t>(), "size_bytes"_a)
      .def_buffer([](const kernels::Buffer& buffer) {
        return py::buffer_info(reinterpret_cast<std::uint8_t*>(buffer.data()),
                               py::ssize_t(buffer.capacity_bytes()));
      });
  module.def("idle_buffer_bytes", &kernels::idle_buffer_bytes);
}

}  // namespace hetstage::python
