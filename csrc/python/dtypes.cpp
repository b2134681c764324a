#include "python/dtypes.hpp"

#include <unordered_map>

#include "python/arguments.hpp"
#include "python/bindings.hpp"

namespace hetstage::python {
namespace {

/// A program may make a string dtype of each length, so the caches are emptied at this size.
constexpr std::size_t max_cached_dtypes = 1024;

// Never destroyed, as calls are made while the interpreter shuts down.
py::handle capsules_by_dtype;
auto& dtypes_by_text = *new std::unordered_map<std::string, py::dtype>;

}  // namespace

HeldDtype dtype_from(const py::dtype& dtype) {
  auto capsule =
      py::reinterpret_borrow<py::object>(PyDict_GetItem(capsules_by_dtype.ptr(), dtype.ptr()));
  if (!capsule) {
    const auto converted = helper("element_type")(dtype).cast<client::Dtype>();
    capsule = py::capsule(new client::Dtype(converted),
                          [](void* held) { delete static_cast<client::Dtype*>(held); });
    if (py::len(capsules_by_dtype) >= max_cached_dtypes) PyDict_Clear(capsules_by_dtype.ptr());
    capsules_by_dtype[dtype] = capsule;
  }
  const auto* held = static_cast<client::Dtype*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  return {std::move(capsule), held};
}

py::dtype to_numpy(const wire::ElementType& type) {
  // The fields of a dtype can be renamed in place, so one of records is checked before its reuse.
  if (const auto found = dtypes_by_text.find(type.text); found != dtypes_by_text.end()) {
    const py::dtype cached = found->second;
    if (type.members.empty() || dtype_from(cached).dtype->text() == type.text) return cached;
  }
  const py::dtype made = helper("dtype_of")(type.text);
  if (dtypes_by_text.size() >= max_cached_dtypes) dtypes_by_text.clear();
  return dtypes_by_text.insert_or_assign(type.text, made).first->second;
}

void bind_dtypes(py::module_ module) {
  capsules_by_dtype = py::dict().release();
  py::class_<client::Dtype>(module, "Dtype")
      .def(py::init(&client::Dtype::parse))
      .def_property_readonly("text", &client::Dtype::text);
}

}  // namespace hetstage::python
