#pragma once

// Python's keys and values as bytes. All of this needs the GIL.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <span>
#include <string>
#include <utility>

#include "mapreduce/reducer.hpp"

namespace hetstage::mapreduce {

namespace py = pybind11;

/// They last for as long as the object does, unless it is resized.
inline Bytes bytes_in(const py::handle& object) {
  Py_buffer view;
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  const Bytes bytes(static_cast<const char*>(view.buf), view.len);
  PyBuffer_Release(&view);
  return bytes;
}

inline std::string brief(const py::handle& object) {
  return py::str(py::module_::import("reprlib").attr("repr")(object));
}

struct Encoded {
  std::uint64_t number = 0;
  py::object owner;  ///< Of bytes, if it is no number.

  Bytes bytes() const { return owner ? bytes_in(owner) : bytes_of(number); }
};

class Codec {
 public:
  /// `role` is the argument that chose it: "keys", "values" or "results". `type` is "int", "float",
  /// "bytes", "str", or anything else for what `encode` and `decode` turn to and from bytes.
  Codec(std::string role, std::string type, py::object encode, py::object decode)
      : role_(std::move(role)),
        type_(std::move(type)),
        kind_(type_ == "int"     ? Kind::integer
              : type_ == "float" ? Kind::real
                                 : Kind::bytes),
        is_key_(role_ == "keys"),
        is_text_(type_ == "str"),
        encode_(std::move(encode)),
        decode_(std::move(decode)) {}

  Kind kind() const { return kind_; }

  Encoded encode(const py::handle& object) const {
    PyObject* const raw = object.ptr();
    if (!encode_.is_none()) return {0, encode_(object)};
    if (kind_ == Kind::integer && PyIndex_Check(raw)) {
      const std::int64_t number = PyLong_AsLongLong(raw);
      if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
      return {is_key_ ? integer_key(number) : static_cast<std::uint64_t>(number)};
    }
    if (kind_ == Kind::real && PyNumber_Check(raw) && !PyComplex_Check(raw)) {
      const double number = PyFloat_AsDouble(raw);
      if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
      return {std::bit_cast<std::uint64_t>(number)};
    }
    if (is_text_ && PyUnicode_Check(raw)) {
      return {0, checked(PyUnicode_AsEncodedString(raw, "utf-8", "surrogateescape"))};
    }
    if (kind_ == Kind::bytes && !is_text_ && PyBytes_Check(raw)) {
      return {0, py::reinterpret_borrow<py::object>(object)};
    }
    throw py::type_error(brief(object) + " is of type " + Py_TYPE(raw)->tp_name +
                         ", but the job has " + role_ + "=" + type_ +
                         ". Convert it, or change that argument");
  }

  py::object decode(Bytes bytes) const {
    if (kind_ == Kind::integer) return py::int_(is_key_ ? integer_in_key(bytes) : number_in(bytes));
    if (kind_ == Kind::real) return py::float_(std::bit_cast<double>(number_in(bytes)));
    const auto size = static_cast<py::ssize_t>(bytes.size());
    if (is_text_) return checked(PyUnicode_DecodeUTF8(bytes.data(), size, "surrogateescape"));
    const py::bytes copy(bytes.data(), bytes.size());
    return decode_.is_none() ? py::object(copy) : decode_(copy);
  }

  /// A list, or with `batch` an array if they are numbers.
  py::object decode_all(std::span<const Bytes> all, bool batch) const {
    if (batch && kind_ != Kind::bytes) {
      py::array array(py::dtype(kind_ == Kind::real ? "f8" : "i8"),
                      static_cast<py::ssize_t>(all.size()));
      auto* to = static_cast<std::int64_t*>(array.mutable_data());
      for (const Bytes bytes : all) *to++ = number_in(bytes);
      return array;
    }
    py::list list;
    for (const Bytes bytes : all) list.append(decode(bytes));
    return list;
  }

 private:
  static py::object checked(PyObject* made) {
    if (made == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(made);
  }

  std::string role_, type_;
  Kind kind_;
  bool is_key_, is_text_;
  py::object encode_, decode_;
};

}  // namespace hetstage::mapreduce
