#pragma once

// The word count's mapper.

#include <string>

#include "mapreduce/table.hpp"

namespace hetstage::mapreduce {

/// Emits each run of bytes between ASCII white space, with the value 1. `isa` names a set of
/// instructions that this CPU has, as the copy kernels do.
void count_words(Bytes text, Table& table, const std::string& isa);

}  // namespace hetstage::mapreduce
