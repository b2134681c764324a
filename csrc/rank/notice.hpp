#pragma once

namespace hetstage::rank {

/// Writes a line to the rank's guard (guard/notices.hpp), unless this process belongs to an MPI job
/// that the rank has launched itself.
void give_notice(const char* what, int number, const char* detail = "");

}  // namespace hetstage::rank
