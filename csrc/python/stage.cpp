#include "python/stage.hpp"

#include <pybind11/stl.h>

#include "client/frontend/recycled.hpp"
#include "python/bindings.hpp"
#include "python/errors.hpp"
#include "python/gil.hpp"

namespace hetstage::python {
namespace {

client::Client& checked_client(py::handle stage) {
  if (client::Client* client = client_of(stage)) return *client;
  throw py::type_error("this is not a connected Stage. Make one with hetstage.connect.");
}

py::handle define_stage_base() {
  static PyGetSetDef members[] = {
      {"_client",
       [](PyObject* self, void*) {
         return guarded([&] { return checked_client(self), StageType::state_of(self).owner; });
       }},
      {"_open_step",
       [](PyObject* self, void*) {
         return guarded([&] { return py::cast(StageType::state_of(self).open_step); });
       }},
      {}};
  const newfunc allocate = [](PyTypeObject* type, PyObject*, PyObject*) {
    return guarded([&] { return StageType::make(type, {}); });
  };
  const initproc initialize = [](PyObject* self, PyObject* arguments, PyObject*) {
    const auto result = py::reinterpret_steal<py::object>(guarded([&] {
      StageState& state = StageType::state_of(self);
      if (state.client) throw py::type_error("the stage is connected already. Make another.");
      state.owner = py::reinterpret_borrow<py::tuple>(arguments)[0];
      state.client = state.owner.cast<client::Client*>();
      return py::none();
    }));
    return result ? 0 : -1;
  };
  return StageType::define(
      "hetstage._engine.StageBase",
      {slot(Py_tp_new, allocate), slot(Py_tp_init, initialize), slot(Py_tp_getset, members)});
}

py::object enter_step(py::handle self) {
  StepState& step = StepType::state_of(self);
  StageState& stage = StageType::state_of(step.stage);
  const auto& [number, names] = step.scope;
  const auto begin = [&](LazyUnlock&) {
    stage.client->begin_step(step.scope.first, step.scope.second);
  };
  translating([&] { LazyUnlock::during(begin); }, "begin", "", number);
  step.is_open = true;
  stage.open_step.emplace(number, names);
  return py::reinterpret_borrow<py::object>(self);
}

py::handle define_step_base() {
  static PyGetSetDef members[] = {
      {"number", [](PyObject* self,
                    void*) { return PyLong_FromLongLong(StepType::state_of(self).scope.first); }},
      {"_stage",
       [](PyObject* self, void*) { return StepType::state_of(self).stage.inc_ref().ptr(); }},
      {}};
  static PyMethodDef methods[] = {
      {"__enter__",
       [](PyObject* self, PyObject*) { return guarded([&] { return enter_step(self); }); },
       METH_NOARGS},
      {"_included",
       [](PyObject* self, PyObject* name) {
         return guarded([&] {
           StepType::state_of(self).check_includes(name);
           return py::reinterpret_borrow<py::object>(name);
         });
       },
       METH_O},
      {"_end",
       [](PyObject* self, PyObject* abort) {
         return guarded([&] { return StepType::state_of(self).end(abort == Py_True), py::none(); });
       },
       METH_O},
      {}};
  const newfunc create = [](PyTypeObject* type, PyObject* arguments, PyObject*) {
    return guarded([&] {
      const auto given = py::reinterpret_borrow<py::tuple>(arguments);
      return make_step(type, given[0], given[1], given[2]);
    });
  };
  return StepType::define(
      "hetstage._engine.StepBase",
      {slot(Py_tp_new, create), slot(Py_tp_getset, members), slot(Py_tp_methods, methods)});
}

/// The iterator of `stage.steps`. Unlike a generator, it can go on after a timeout.
struct StepsState {
  py::object stage;
  std::vector<std::string> names;
  bool latest;
  py::object timeout;
  py::object call;                ///< What error messages start with.
  std::optional<Step> last = -1;  ///< Nothing at the end.

  std::optional<Step> next(py::handle within) {
    if (!last) return last;
    const client::Wait wait = wait_from(within);
    const client::Recycled<wire::NextStep> request;
    request->names = names;
    request->after = *last;
    request->latest = latest;
    request->wait_mode = wait_mode_for(wait);
    client::Client& client = *StageType::state_of(stage).client;
    std::optional<Step> offered;
    const auto ask = [&](LazyUnlock&) { offered = client.next(*request, wait); };
    translating([&] { LazyUnlock::during(ask); }, call);
    return last = offered;
  }
};

using StepsType = NativeType<StepsState>;

py::handle define_steps() {
  static PyMethodDef methods[] = {
      {"next_within",
       [](PyObject* self, PyObject* timeout) {
         return guarded([&] { return py::cast(StepsType::state_of(self).next(timeout)); });
       },
       METH_O, "The next step, with another timeout. None at the end."},
      {}};
  const iternextfunc next = [](PyObject* self) {
    return guarded([&] {
      StepsState& steps = StepsType::state_of(self);
      const auto step = steps.next(steps.timeout);
      return step ? py::int_(*step) : py::object();
    });
  };
  const newfunc create = [](PyTypeObject* type, PyObject* arguments, PyObject*) {
    return guarded([&] {
      const auto given = py::reinterpret_borrow<py::tuple>(arguments);
      checked_client(given[0]);
      auto names = names_from(given[1]);
      const py::str call("steps of " + listed(names));
      return StepsType::make(type,
                             {given[0], std::move(names), given[2].cast<bool>(), given[3], call});
    });
  };
  return StepsType::define("hetstage._engine.Steps",
                           {slot(Py_tp_new, create), slot(Py_tp_iter, PyObject_SelfIter),
                            slot(Py_tp_iternext, next), slot(Py_tp_methods, methods)});
}

}  // namespace

void StepState::check_includes(py::handle name) const {
  const auto& [number, names] = scope;
  if (!is_open) {
    refuse(client::BadArgument::value, "step ", number, " has ended. Put ",
           std::string(py::repr(name)), " inside its `with` block.");
  }
  if (names && std::ranges::find(*names, name_from(name)) == names->end()) {
    refuse(client::BadArgument::value, "step ", number, " is open only for ", listed(*names),
           ". Add ", std::string(py::repr(name)), " to its names.");
  }
}

void StepState::end(bool abort) {
  StageState& owner = StageType::state_of(stage);
  is_open = false;
  owner.open_step.reset();
  const client::Wait wait = interruptible();
  const wire::WaitMode mode = wait_mode_for(wait);
  const auto end_step = [&](LazyUnlock&) {
    try {
      owner.client->end_step(abort, mode, wait);
    } catch (const Error&) {
      if (!abort) throw;  // A service that is gone has taken the puts back too.
    }
  };
  translating([&] { LazyUnlock::during(end_step); }, "end of", "", scope.first);
}

py::object make_step(PyTypeObject* type, py::handle stage, py::handle step, py::handle names) {
  checked_client(stage);
  StepScope scope{count_from(step, "step"), std::nullopt};
  if (!names.is_none()) scope.second = names_from(names);
  return StepType::make(type, {py::reinterpret_borrow<py::object>(stage), std::move(scope)});
}

void bind_stage(py::module_ module) {
  module.attr("StageBase") = define_stage_base();
  module.attr("StepBase") = define_step_base();
  module.attr("Steps") = define_steps();
}

}  // namespace hetstage::python
