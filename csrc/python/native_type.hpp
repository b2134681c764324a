#pragma once

// Python types written with CPython's own API, for calls that cannot afford pybind11's dispatch.

#include <pybind11/pybind11.h>

#include <vector>

namespace hetstage::python {

namespace py = pybind11;

/// The Python type whose instances hold a State. The garbage collector is shown its `stage`, if it
/// has that member.
template <class State>
class NativeType {
 public:
  /// `name` has the module's, and must last. Python classes may derive from the type.
  static py::handle define(const char* name, std::vector<PyType_Slot> slots) {
    slots.push_back({Py_tp_dealloc, reinterpret_cast<void*>(deallocate)});
    slots.push_back({Py_tp_traverse, reinterpret_cast<void*>(traverse)});
    slots.push_back({});
    PyType_Spec spec{name, sizeof(Object), 0,
                     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
    type_ = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    if (!type_) throw py::error_already_set();
    return reinterpret_cast<PyObject*>(type_);
  }

  /// An instance of the type, or of a subclass.
  static py::object make(PyTypeObject* type, State state) {
    PyObject* made = type->tp_alloc(type, 0);
    if (!made) throw py::error_already_set();
    new (&state_of(made)) State(std::move(state));
    return py::reinterpret_steal<py::object>(made);
  }

  static bool is_instance(py::handle object) { return PyObject_TypeCheck(object.ptr(), type_); }
  static State& state_of(py::handle instance) {
    return reinterpret_cast<Object*>(instance.ptr())->state;
  }

 private:
  struct Object {
    PyObject head;
    State state;
  };

  static void deallocate(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    state_of(self).~State();
    type->tp_free(self);
    Py_DECREF(type);
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if constexpr (requires { &State::stage; }) Py_VISIT(state_of(self).stage.ptr());
    return 0;
  }

  static inline PyTypeObject* type_ = nullptr;
};

/// A slot of a type, from a function or a table.
template <class Target>
PyType_Slot slot(int id, Target* target) {
  return {id, reinterpret_cast<void*>(target)};
}

}  // namespace hetstage::python
