#pragma once

#include "scenario.hpp"

namespace hetstage::simulation {

/// Fills in what each rank of each task puts. Half of the scenarios get well-formed programs, to
/// which no call may be refused; the others also leave holes, and change what they have put.
void write_scripts(Random& random, Scenario& scenario);

}  // namespace hetstage::simulation
