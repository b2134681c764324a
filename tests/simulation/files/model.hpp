#pragma once

// What each open must give. That an open file's data is whole, the programs check as they go.

#include "plot.hpp"
#include "record.hpp"

namespace hetstage::simulation::files {

/// Throws Violation.
void check(const Plot& plot, const History& history, const FileHistory& files, Counts& counts);

}  // namespace hetstage::simulation::files
