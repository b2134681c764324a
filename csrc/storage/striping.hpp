#pragma once

#include <string>
#include <utility>
#include <vector>

namespace hetstage::mpi {

/// Creates an empty file through MPI-IO, which knows how to stripe one on each parallel file
/// system. False, and nothing is made, if there are no hints, it is there already or MPI fails.
bool create_striped(const std::string& path,
                    const std::vector<std::pair<std::string, std::string>>& hints);

}  // namespace hetstage::mpi
