#pragma once

// The native bases of hetstage.Stage and hetstage.Step.

#include "client/client.hpp"
#include "python/native_type.hpp"

namespace hetstage::python {

/// The step and the variables of a `stage.step` block. No names means all.
using StepScope = std::pair<Step, std::optional<std::vector<std::string>>>;

struct StageState {
  py::object owner;                  ///< Of `client`.
  client::Client* client = nullptr;  ///< Null until `__init__`.
  std::optional<StepScope> open_step;
};

struct StepState {
  py::object stage;
  StepScope scope;
  bool is_open = false;

  /// Raises ValueError unless the block may put this variable now.
  void check_includes(py::handle name) const;
  void end(bool abort);
};

using StageType = NativeType<StageState>;
using StepType = NativeType<StepState>;

/// Null unless it is a Stage that has been initialized.
inline client::Client* client_of(py::handle stage) {
  return StageType::is_instance(stage) ? StageType::state_of(stage).client : nullptr;
}

/// A block that has yet to be entered.
py::object make_step(PyTypeObject* type, py::handle stage, py::handle step, py::handle names);

}  // namespace hetstage::python
