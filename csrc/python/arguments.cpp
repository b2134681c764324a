#include "python/arguments.hpp"

#include <pybind11/stl.h>
#include <sys/syscall.h>

#include "base/sizes.hpp"
#include "client/frontend/attrs.hpp"
#include "python/bindings.hpp"

namespace hetstage::python {
namespace {

using client::BadArgument;

// These references are never dropped, as calls are made while the interpreter shuts down.
py::handle helpers;
/// What hetstage.client.futures keeps up to date: the set of its threads, the dict of its pending
/// calls, and the set of those calls after which the program's code runs.
py::handle future_threads, pending_calls, acting_calls;

std::string type_name(py::handle value) { return py::str(py::type::of(value).attr("__name__")); }

bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

void check_signals() {
  client::before_blocking();      // A handler may make calls of its own.
  if (!is_main_thread()) return;  // Python runs handlers in the main thread only.
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

/// Whether the program has one Python thread, not counting those that complete futures.
bool has_one_thread() {
  Py_ssize_t count = future_threads ? -PySet_GET_SIZE(future_threads.ptr()) : 0;
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  for (; thread && count < 2; thread = PyThreadState_Next(thread)) ++count;
  return count == 1;
}

/// Null for anything else, and for the bools and arrays that `operator.index` would take.
py::object as_integer(py::handle value) {
  if (PyLong_CheckExact(value.ptr())) return py::reinterpret_borrow<py::object>(value);
  const std::string_view type = Py_TYPE(value.ptr())->tp_name;
  if (type == "bool" || type.starts_with("numpy.bool") || !PyIndex_Check(value.ptr()) ||
      py::bool_(py::getattr(value, "ndim", py::none()))) {
    return {};
  }
  PyObject* integer = PyNumber_Index(value.ptr());
  if (!integer) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(integer);
}

/// `what` gives the value's name, for a message.
template <class What>
std::int64_t read_count(py::handle value, const What& what, BadArgument::Kind kind) {
  const py::object integer = as_integer(value);
  if (!integer) {
    const std::string shown = py::str(py::module_::import("reprlib").attr("repr")(value));
    refuse(BadArgument::type, what(), " must be an integer, not ", shown, ".");
  }
  int overflow = 0;
  const std::int64_t count = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (!client::is_count(count)) client::refuse_count(what(), py::str(integer), kind);
  return count;
}

double seconds_from(py::handle timeout) {
  if (timeout.is_none()) return client::forever;
  if (!PyFloat_Check(timeout.ptr()) && !PyLong_Check(timeout.ptr()) &&
      !py::isinstance(timeout, py::module_::import("numbers").attr("Real"))) {
    refuse(BadArgument::type, "timeout must be a number of seconds or None, not ",
           std::string(py::repr(timeout)), ".");
  }
  const double seconds = PyFloat_AsDouble(timeout.ptr());
  if (seconds == -1 && PyErr_Occurred()) throw py::error_already_set();
  return seconds;
}

}  // namespace

std::string_view name_from(py::handle name) {
  if (!PyUnicode_Check(name.ptr())) {
    refuse(BadArgument::type, "a variable's name is a string, not ", type_name(name), ".");
  }
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(name.ptr(), &size)) {
    return client::check_name({utf8, std::size_t(size)});
  }
  PyErr_Clear();  // It has surrogates.
  client::refuse_name(name.attr("encode")("utf-8", "surrogatepass").cast<std::string>());
}

std::vector<std::string> names_from(py::handle names) {
  if (PyUnicode_Check(names.ptr()) || !py::isinstance<py::iterable>(names)) {
    return {std::string(name_from(names))};
  }
  const py::tuple all(py::reinterpret_borrow<py::object>(names));
  std::vector<std::string> distinct;
  client::check_names(distinct, all.size(),
                      [&](auto index) { return name_from(PyTuple_GET_ITEM(all.ptr(), index)); });
  return distinct;
}

std::int64_t count_from(py::handle value, const char* what) {
  return read_count(value, [&] { return std::string(what); }, BadArgument::value);
}

Dims counts_from(py::handle values, const char* what) {
  const auto each = [&](py::handle value) {
    return read_count(value, [&] { return text("each axis of ", what); }, BadArgument::bounds);
  };
  if (!PyTuple_Check(values.ptr()) &&
      (PyLong_Check(values.ptr()) || !py::isinstance<py::iterable>(values))) {
    return {each(values)};
  }
  const py::tuple all(py::reinterpret_borrow<py::object>(values));
  if (all.size() > max_dims) {
    refuse(BadArgument::bounds, what, " has ", all.size(), " axes. An array has at most ", max_dims,
           ".");
  }
  Dims counts;
  for (const auto value : all) counts.push_back(each(value));
  return counts;
}

client::Wait interruptible(client::Wait wait) {
  wait.check_interrupt = check_signals;
  return wait;
}

client::Wait wait_from(py::handle timeout) {
  return interruptible(client::wait_for(seconds_from(timeout)));
}

wire::WaitMode wait_mode_for(const client::Wait& wait, bool blocking) {
  const bool has_calls = pending_calls && PyDict_GET_SIZE(pending_calls.ptr()) > 0;
  return client::wait_mode_of(wait, blocking, !has_calls && has_one_thread());
}

bool is_alone_but_for_puts() {
  if (!is_main_thread()) return false;
  const py::gil_scoped_acquire locked;
  return has_one_thread() && !(acting_calls && PySet_GET_SIZE(acting_calls.ptr()) > 0);
}

py::object helper(const char* name) { return helpers[name]; }

void bind_arguments(py::module_ module) {
  module.def("check_name", [](py::object name) { return name_from(name), name; });
  module.def("check_names", names_from);
  module.def("check_count",
             [](const char* what, py::handle value) { return count_from(value, what); });
  module.def("check_counts",
             [](const char* what, py::handle values) { return counts_from(values, what); });
  module.def("check_timeout", [](py::handle timeout) {
    const double seconds = seconds_from(timeout);
    return client::wait_for(seconds).deadline ? std::optional(seconds) : std::nullopt;
  });
  module.def("parse_size", parse_size);
  module.def("check_attrs", client::check_attrs);
  module.def("merge_attrs", [](const std::vector<std::string>& texts) {
    return client::MergedAttrs(texts).dump();
  });

  module.def("use_helpers", [](py::kwargs objects) { helpers = objects.release(); });
  module.def("watch_futures", [](py::set threads, py::dict pending, py::set acting) {
    future_threads = threads.release();
    pending_calls = pending.release();
    acting_calls = acting.release();
  });
}

}  // namespace hetstage::python
