#pragma once

#include <cxxabi.h>

#include "python/arguments.hpp"

namespace hetstage::python {

/// As hetstage._engine.Error.
py::object to_exception(const Error& error);

/// Runs `work`. If the client throws, raises the package's exception, which names the call and its
/// `subject`: the variable, step and box, as far as it has them.
template <class Work, class... Subject>
void translating(const Work& work, const Subject&... subject) {
  try {
    work();
  } catch (const Error& error) {
    const py::object raised = helper("translated")(to_exception(error), subject...);
    py::set_error(py::type::of(raised), raised);
    throw py::error_already_set();
  }
}

/// Makes a C++ exception Python's current one, as pybind11 does for its own functions.
void set_python_error(std::exception_ptr thrown);

/// Runs the body of a function that CPython calls directly. It returns a py::object.
template <class Body>
PyObject* guarded(const Body& body) {
  try {
    return body().release().ptr();
  } catch (const abi::__forced_unwind&) {
    throw;
  } catch (...) {
    set_python_error(std::current_exception());
    return nullptr;
  }
}

}  // namespace hetstage::python
