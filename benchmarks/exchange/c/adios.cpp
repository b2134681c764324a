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

void put_local_blocks(const Part& part) {
  for (int64_t i = 0; i < part.local_blocks; ++i) {
    variables[0].SetSelection({{}, {static_cast<std::size_t>(part.cuts[i + 1] - part.cuts[i])}});
    engine.Put(variables[0], part.data + part.cuts[i]);
  }
}

void get_local_blocks(const Part& part) {
  auto variable = io.InquireVariable<double>(names[0]);
  double* data = part.data;
  for (int64_t i = 0; i < part.local_blocks; ++i) {
    variable.SetBlockSelection(i);
    engine.Get(variable, data);
    data += variable.Count()[0];
  }
}

}  // namespace

const char* begin_burst(Part* part) {
  if (adios) return nullptr;
  const bool fixed = !part->length_count && !part->local_blocks;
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
      variables.push_back(part->local_blocks
                              ? io.DefineVariable<double>(name, {}, {}, shape)
                              : io.DefineVariable<double>(name, shape, {0}, shape, fixed));
    }
  }
  if (fixed) part->sends ? engine.LockWriterDefinitions() : engine.LockReaderSelections();
  return nullptr;
}

const char* send_step(Part* part, int64_t) {
  engine.BeginStep();
  if (part->local_blocks) return put_local_blocks(*part), engine.EndStep(), nullptr;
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
  if (part->local_blocks) return get_local_blocks(*part), engine.EndStep(), nullptr;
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
