#pragma once

// NumPy arrays and Python sequences as the engine's types.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "geometry/dims.hpp"
#include "kernels/copy.hpp"

namespace hetstage::python {

namespace py = pybind11;

inline Dims shape_of(const py::array& array) {
  Dims shape;
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) shape.push_back(array.shape(axis));
  return shape;
}

inline Dims strides_of(const py::array& array) {
  Dims strides;
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) strides.push_back(array.strides(axis));
  return strides;
}

/// An array over the memory of `owner`, which it keeps alive. A sub-array dtype adds its axes.
inline py::array array_over(const py::dtype& dtype, const Dims& shape, const Dims& strides,
                            const std::byte* data, py::handle owner) {
  return {dtype, py::array::ShapeContainer(shape.begin(), shape.end()),
          py::array::StridesContainer(strides.begin(), strides.end()), data, owner};
}

inline kernels::Source source_of(const py::array& array) {
  return {static_cast<const std::byte*>(array.data()), strides_of(array)};
}

/// Raises ValueError if the array is read-only.
inline kernels::Target target_of(py::array& array) {
  return {static_cast<std::byte*>(array.mutable_data()), strides_of(array)};
}

}  // namespace hetstage::python

/// Dims are taken from any sequence of integers and returned as tuples.
template <>
struct pybind11::detail::type_caster<hetstage::Dims> {
  PYBIND11_TYPE_CASTER(hetstage::Dims, const_name("tuple[int, ...]"));

  bool load(handle source, bool) {
    if (!isinstance<sequence>(source)) return false;
    for (const auto item : tuple(reinterpret_borrow<object>(source))) {
      value.push_back(item.cast<std::int64_t>());
    }
    return true;
  }

  static handle cast(const hetstage::Dims& dims, return_value_policy, handle) {
    tuple result(dims.size());
    for (std::size_t axis = 0; axis < dims.size(); ++axis) result[axis] = dims[axis];
    return result.release();
  }
};
