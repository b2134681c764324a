// The calls of a stream's loop, without a Python frame.
//
// `@_engine.fast_path` wraps a method of hetstage.stage in a descriptor. That makes the call itself
// if the arguments are of the usual types, and passes any other to the Python function, which also
// supplies the signature and the docstring.

#include <structmember.h>

#include "python/bindings.hpp"
#include "python/blocks.hpp"
#include "python/dtypes.hpp"
#include "python/errors.hpp"
#include "python/stage.hpp"
#include "python/transfers.hpp"

namespace hetstage::python {
namespace {

/// The arguments of a vectorcall, with `self` first.
struct CallArguments {
  PyObject* const* values;  ///< The positional ones, and then those of the keywords.
  std::size_t positional;
  PyObject* keywords;  ///< A tuple, or null.

  std::size_t keyword_count() const { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }
};

/// Returns a null object to leave the call to Python, and must have changed nothing then.
using Shortcut = py::object (*)(const CallArguments&);

/// Assigns a call's arguments to a method's parameters.
template <std::size_t count>
class Parameters {
 public:
  /// The first `required` have no default, and those after the first `positional` are keyword-only.
  Parameters(std::size_t required, std::size_t positional, const char* const (&names)[count])
      : required_(required), positional_(positional) {
    std::ranges::transform(names, names_.begin(), PyUnicode_InternFromString);
  }

  /// Null for each that is not given. Nothing if the call does not fit, which Python will explain.
  std::optional<std::array<py::handle, count>> bind(const CallArguments& call) const {
    if (call.positional > positional_) return std::nullopt;
    std::array<py::handle, count> values;
    std::copy_n(call.values, call.positional, values.begin());
    for (std::size_t index = 0; index < call.keyword_count(); ++index) {
      const std::size_t at =
          std::ranges::find(names_, PyTuple_GET_ITEM(call.keywords, index)) - names_.begin();
      if (at == count || values[at]) return std::nullopt;
      values[at] = call.values[call.positional + index];
    }
    const auto is_given = [](py::handle value) { return bool(value); };
    if (!std::all_of(values.begin(), values.begin() + required_, is_given)) return std::nullopt;
    return values;
  }

 private:
  std::size_t required_;
  std::size_t positional_;
  std::array<PyObject*, count> names_;  ///< Interned, as the keywords in Python's source are.
};

py::handle or_none(py::handle value) { return value ? value : Py_None; }
py::handle or_zero(py::handle value) {
  static const py::handle zero = PyLong_FromLong(0);
  return value ? value : zero;
}

/// No subclass, since that may have a mask or a unit.
bool is_plain_array(py::handle value) {
  return Py_TYPE(value.ptr()) == py::detail::npy_api::get().PyArray_Type_ &&
         py::detail::array_proxy(value.ptr())->nd <= int{max_dims};
}

/// An array that says nothing of itself but its elements. It is null if `data` is none.
struct BareArray {
  BareArray(const char* what, py::handle data) {
    if (is_plain_array(data)) {
      array = py::reinterpret_borrow<py::object>(data);
    } else if (const py::object adopted = helper("bare_array")(what, data); !adopted.is_none()) {
      std::tie(array, transfer) = adopted.cast<std::pair<py::object, py::object>>();
    }
  }

  /// Whether whole elements can be copied into it. The gaps in a view of records may be other
  /// fields.
  bool is_target() const {
    const auto out = py::reinterpret_borrow<py::array>(array);
    return out && out.writeable() && !(out.base() && out.dtype().has_fields());
  }

  py::object array;
  py::object transfer = py::none();  ///< Given if the array stands in for a GPU's.
};

bool is_text(py::handle value, const char* text) {
  return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), text) == 0;
}

/// Nothing if the layout is no order of axes.
std::optional<Layout> order_from(py::handle layout) {
  if (layout.is_none() || is_text(layout, "C")) return Layout{};
  if (is_text(layout, "F")) return Layout{.fortran = true};
  if (PyUnicode_Check(layout.ptr())) return std::nullopt;
  return Layout{.axes = helper("parse_order")(layout).cast<Dims>()};
}

void read_widening(Selection& selection, py::handle halo, py::handle periodic) {
  if (PyLong_CheckExact(halo.ptr()) && PyBool_Check(periodic.ptr())) {
    selection.halo = PyObject_IsTrue(halo.ptr()) ? counts_from(halo, "halo") : Dims();
    selection.periodic = {};
    selection.all_periodic = periodic.ptr() == Py_True;
  } else {
    std::tie(selection.halo, selection.periodic, selection.all_periodic) =
        helper("widening")(halo, periodic).cast<std::tuple<Dims, Dims, bool>>();
  }
}

py::object stage_put(const CallArguments& call) {
  static const Parameters parameters(
      3, 4, {"self", "name", "data", "step", "box", "shape", "attrs", "borrow", "timeout"});
  const auto given = parameters.bind(call);
  if (!given) return {};
  const auto& [self, name, data, step, box, shape, attrs, borrow, timeout] = *given;
  client::Client* client = client_of(self);
  if (!client || !or_none(attrs).is_none() || (borrow && borrow.ptr() != Py_False)) return {};
  const BareArray bare("data", data);
  if (!bare.array) return {};
  const Block block{name,           bare.array, or_zero(step), or_none(box),
                    or_none(shape), Py_None,    bare.transfer};
  const py::handle limit = or_none(timeout);
  translating([&] { put(*client, block, limit); }, "put", block.name, block.step, block.box);
  return py::none();
}

py::object stage_get(const CallArguments& call) {
  static const Parameters parameters(2, 3,
                                     {"self", "name", "step", "box", "layout", "out", "field",
                                      "halo", "periodic", "timeout", "block"});
  const auto given = parameters.bind(call);
  if (!given) return {};
  const auto& [self, name, step, box, layout, out, field, halo, periodic, timeout, block] = *given;
  client::Client* client = client_of(self);
  const auto order = order_from(or_none(layout));
  if (!client || !order || !or_none(field).is_none()) return {};
  std::optional<BareArray> target;
  if (!or_none(out).is_none() && !target.emplace("out", out).is_target()) return {};
  const client::Wait wait = wait_from(or_none(timeout));
  const client::Recycled<wire::Get> get;
  describe_get(*get, name, or_zero(step), or_none(box), wait);
  get->form.layout = *order;
  read_widening(get->selection, or_zero(halo), periodic ? periodic : Py_False);
  ChosenBlock choice;
  if (!or_none(block).is_none()) choice = block_choice_from(block);
  auto result = py::reinterpret_borrow<py::object>(out);
  const auto receive = [&] {
    if (target) return get_into(target->array, target->transfer, *client, *get, choice, wait);
    result = get_new_array(*client, *get, choice, wait);
  };
  translating(receive, "get", name, or_zero(step), or_none(box));
  return result;
}

py::object stage_step(const CallArguments& call) {
  static const Parameters parameters(2, 3, {"self", "step", "names"});
  static const py::handle type = helper("Step").release();
  const auto given = parameters.bind(call);
  if (!given) return {};
  const auto& [self, step, names] = *given;
  return make_step(reinterpret_cast<PyTypeObject*>(type.ptr()), self, step, or_none(names));
}

/// It looks the stage's `put` up, which a subclass may override.
py::object step_put(const CallArguments& call) {
  static PyObject* const method = PyUnicode_InternFromString("put");
  std::array<PyObject*, 12> values;
  if (call.positional != 3 || !StepType::is_instance(call.values[0]) ||
      4 + call.keyword_count() > values.size()) {
    return {};
  }
  const StepState& step = StepType::state_of(call.values[0]);
  step.check_includes(call.values[1]);
  const py::int_ number(step.scope.first);
  values = {step.stage.ptr(), call.values[1], call.values[2], number.ptr()};
  std::copy_n(call.values + 3, call.keyword_count(), values.begin() + 4);
  PyObject* result = PyObject_VectorcallMethod(method, values.data(), 4, call.keywords);
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object step_put_block(const CallArguments& call) {
  static const Parameters parameters(3, 3, {"self", "name", "data", "attrs", "timeout"});
  const auto given = parameters.bind(call);
  if (!given) return {};
  const auto& [self, name, data, attrs, timeout] = *given;
  if (!StepType::is_instance(self) || !is_plain_array(data) || !or_none(attrs).is_none()) return {};
  const StepState& step = StepType::state_of(self);
  step.check_includes(name);
  const py::int_ number(step.scope.first);
  const Block block{name, data, number, Py_None, Py_None};
  const py::handle limit = or_none(timeout);
  translating([&] { put_block(*client_of(step.stage), block, limit, Py_None); }, "put_block",
              block.name, block.step);
  return py::none();
}

py::object step_exit(const CallArguments& call) {
  if (call.positional != 4 || !StepType::is_instance(call.values[0]) || call.values[1] != Py_None) {
    return {};
  }
  StepType::state_of(call.values[0]).end(false);
  return py::none();
}

const std::map<std::string, Shortcut> shortcuts{
    {"Stage.put", stage_put}, {"Stage.get", stage_get},           {"Stage.step", stage_step},
    {"Step.put", step_put},   {"Step.put_block", step_put_block}, {"Step.__exit__", step_exit}};

/// It lasts as long as the process.
struct FastPath {
  PyObject head;
  vectorcallfunc vectorcall;
  PyObject* dict;
  Shortcut shortcut;
  PyObject* function;
};

PyObject* call_fast_path(PyObject* callable, PyObject* const* values, std::size_t flagged_count,
                         PyObject* keywords) {
  const auto* self = reinterpret_cast<FastPath*>(callable);
  const CallArguments call{values, std::size_t(PyVectorcall_NARGS(flagged_count)), keywords};
  PyObject* result = guarded([&] { return self->shortcut(call); });
  if (result || PyErr_Occurred()) return result;
  return PyObject_Vectorcall(self->function, values, flagged_count, keywords);
}

PyTypeObject* define_fast_path() {
  static PyMemberDef offsets[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(FastPath, vectorcall), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(FastPath, dict), READONLY},
      {}};
  static PyGetSetDef members[] = {{"__dict__", PyObject_GenericGetDict}, {}};
  const descrgetfunc bind = [](PyObject* self, PyObject* instance, PyObject*) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
  };
  PyType_Slot slots[] = {slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_descr_get, bind),
                         slot(Py_tp_members, offsets),
                         slot(Py_tp_getset, members),
                         {}};
  PyType_Spec spec{"hetstage._engine.FastPath", sizeof(FastPath), 0,
                   Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

void bind_fast_paths(py::module_ module) {
  module.def("fast_path", [type = define_fast_path()](py::function function) {
    const Shortcut shortcut = shortcuts.at(py::str(function.attr("__qualname__")));
    auto* made = reinterpret_cast<FastPath*>(type->tp_alloc(type, 0));
    if (!made) throw py::error_already_set();
    made->vectorcall = call_fast_path;
    made->shortcut = shortcut;
    made->function = function.inc_ref().ptr();
    return py::module_::import("functools")
        .attr("update_wrapper")(py::handle(&made->head), function);
  });
}

}  // namespace hetstage::python
