#include "python/errors.hpp"

#include "python/bindings.hpp"

namespace hetstage::python {
namespace {

py::handle error_type, bad_index_type;

py::object message_of(const std::exception& error) {
  return py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(error.what()));
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const client::BadArgument& error) {
    const py::handle types[] = {PyExc_ValueError, bad_index_type, PyExc_TypeError};
    py::set_error(types[error.kind], message_of(error));
  } catch (const Error& error) {
    py::set_error(error_type, to_exception(error));
  } catch (const std::system_error& error) {
    py::set_error(PyExc_OSError, py::make_tuple(error.code().value(), message_of(error)));
  }
}

}  // namespace

py::object to_exception(const Error& error) {
  return error_type(static_cast<int>(error.code()), message_of(error));
}

void set_python_error(std::exception_ptr thrown) {
  const py::cpp_function rethrow([&] { std::rethrow_exception(thrown); });
  PyObject_CallNoArgs(rethrow.ptr());
}

void bind_errors(py::module_ module) {
  error_type = py::exception<Error>(module, "Error").release();
  bad_index_type = PyErr_NewExceptionWithDoc(
      "hetstage._engine.BadIndex",
      "A box that does not fit: an IndexError as in NumPy, and a bad argument like any other.",
      py::make_tuple(py::handle(PyExc_IndexError), py::handle(PyExc_ValueError)).ptr(), nullptr);
  module.attr("BadIndex") = bad_index_type;
  py::register_local_exception_translator(translate);
}

}  // namespace hetstage::python
