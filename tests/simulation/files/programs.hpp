#pragma once

#include "connector.hpp"

namespace hetstage::simulation::files {

/// The writer or a reader, as the plot has it.
std::unique_ptr<Program> spawn(const FileSetting& setting, Actor actor, Program::OnExit on_exit);

}  // namespace hetstage::simulation::files
