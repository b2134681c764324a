#include <pybind11/stl.h>

#include "python/arguments.hpp"
#include "python/bindings.hpp"
#include "python/selections.hpp"
#include "python/transfers.hpp"

namespace hetstage::python {
namespace {

using Kind = IndexItem::Kind;

/// Like NumPy, takes what is out of range for as far as one can go.
std::int64_t clamped(py::handle number) {
  const auto value = PyNumber_AsSsize_t(number.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return std::clamp<std::int64_t>(value, -max_extent, max_extent);
}

std::optional<std::int64_t> bound(PyObject* number) {
  return number == Py_None ? std::nullopt : std::optional(clamped(number));
}

IndexItem index_item(py::handle item) {
  if (item.is_none()) return {Kind::new_axis};
  if (item.ptr() == Py_Ellipsis) return {Kind::ellipsis};
  if (PySlice_Check(item.ptr())) {
    const auto* slice = reinterpret_cast<PySliceObject*>(item.ptr());
    return {Kind::slice, bound(slice->start), bound(slice->stop), bound(slice->step).value_or(1)};
  }
  // To NumPy a bool is a mask, and an array is no basic index even if it has one element.
  if (PyIndex_Check(item.ptr()) && !PyBool_Check(item.ptr()) && !py::isinstance<py::array>(item)) {
    return {Kind::integer, clamped(item)};
  }
  throw py::type_error(std::string("a box cannot hold a ") + Py_TYPE(item.ptr())->tp_name +
                       ". Use slices, integers, ... and None, as in np.s_[:, 8:16].");
}

}  // namespace

void read_index(std::vector<IndexItem>& items, py::handle box) {
  items.clear();
  if (box.is_none()) return;
  if (!PyTuple_Check(box.ptr())) return items.push_back(index_item(box));
  for (const auto item : py::reinterpret_borrow<py::tuple>(box)) items.push_back(index_item(item));
}

py::tuple slices_of(const Hyperslab& hyperslab) {
  py::tuple slices(hyperslab.first.size());
  for (std::size_t axis = 0; axis < hyperslab.first.size(); ++axis) {
    const auto first = hyperslab.count[axis] > 0 ? hyperslab.first[axis] : 0;
    const auto step = hyperslab.step[axis];
    const auto stop = first + (hyperslab.count[axis] - 1) * step + (step > 0 ? 1 : -1);
    slices[axis] =
        py::slice(py::int_(first), step < 0 && stop < 0 ? py::object(py::none()) : py::int_(stop),
                  step == 1 ? py::object(py::none()) : py::int_(step));
  }
  return slices;
}

void bind_geometry(py::module_ module) {
  module.def("decompose", [](py::handle shape, py::handle parts, py::handle index) {
    const Box box = client::part_of(counts_from(shape, "shape"), count_from(parts, "parts"),
                                    count_from(index, "index"));
    return slices_of({box.lo, Dims(box.ndim(), 1), box.shape()});
  });
  module.def("index_text", [](py::handle box) {
    Selection selection;
    read_index(selection.items, box);
    return to_string(selection);
  });
  module.def("layout_of", [](const py::array& array) -> py::object {
    const Layout layout =
        client::layout_of(client::order_in_memory(shape_of(array), strides_of(array)));
    return layout.axes.empty() ? py::str(layout.fortran ? "F" : "C") : py::cast(layout.axes);
  });

  using client::Placement;
  py::class_<Placement>(module, "Placement")
      .def(py::init([](py::handle box, py::handle shape, const std::optional<Dims>& block_shape) {
        return placement_from(block_shape ? &*block_shape : nullptr, box, shape);
      }))
      .def_property_readonly("corner", [](const Placement& self) { return self.box.lo; })
      .def_property_readonly("extents", [](const Placement& self) { return self.box.shape(); })
      .def_property_readonly("block_shape", &Placement::block_shape)
      .def_readonly("indexed", &Placement::indexed);
}

}  // namespace hetstage::python
