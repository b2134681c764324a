// As adios.py, through the C++ API. An exception ends the process, with its message.
#include <adios2.h>
#include <mpi.h>

#include <optional>
#include <string>
#include <vector>

#include "transport.h"

namespace {

std::optional<adios2::ADIOS> adios;
adios2::IO io;
adios2::Engine engine;
std::vector<std::string> names;
std::vector<adios2::Variable<double>> variables;
bool ssc = false;

}  // namespace

const char* begin_burst(Part* part) {
  if (adios) return nullptr;
  const bool fixed = !part->length_count;
  io = adios.emplace(MPI_COMM_SELF).DeclareIO("exchange");
  io.SetEngine(part->mode);
  for (auto pair = part->settings; *pair; pair += 2) io.SetParameter(pair[0], pair[1]);
  engine = io.Open(part->folder + std::string("/stream"),
                   part->sends ? adios2::Mode::Write : adios2::Mode::Read);
  names.assign(part->names, part->names + part->variables);
  ssc = part->mode == std::string("SSC");
  if (part->sends) {
    const adios2::Dims shape{static_cast<std::size_t>(part->elements)};
    for (const auto& name : names) {
      variables.push_back(io.DefineVariable<double>(name, shape, {0}, shape, fixed));
    }
  }
  if (fixed) part->sends ? engine.LockWriterDefinitions() : engine.LockReaderSelections();
  return nullptr;
}

const char* send_step(Part* part, int64_t) {
  engine.BeginStep();
  const double* array = part->data;
  for (auto& variable : variables) {
    if (part->length_count) {
      const adios2::Dims shape{static_cast<std::size_t>(part->length)};
      variable.SetShape(shape);
      variable.SetSelection({{0}, shape});
    }
    engine.Put(variable, array);
    array += part->elements;
  }
  engine.EndStep();
  return nullptr;
}

const char* receive_step(Part* part, int64_t) {
  if (engine.BeginStep() != adios2::StepStatus::OK) return "an early end";
  const bool lasting = ssc && !part->length_count;
  if (variables.empty() || !lasting) {
    variables.clear();
    for (const auto& name : names) variables.push_back(io.InquireVariable<double>(name));
  }
  double* array = part->data;
  for (auto& variable : variables) {
    if (part->length_count) {
      const adios2::Dims shape = variable.Shape();
      variable.SetSelection({{0}, shape});
      part->length = shape[0];
    }
    engine.Get(variable, array);
    array += part->elements;
  }
  engine.EndStep();
  if (ssc && !lasting) io.RemoveAllVariables();
  return nullptr;
}

const char* end_burst(Part*, int64_t) {
  MPI_Barrier(MPI_COMM_WORLD);
  return nullptr;
}

void finish() {
  if (engine) engine.Close();
  adios.reset();
}
