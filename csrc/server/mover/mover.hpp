#pragma once

#include "base/descriptor.hpp"
#include "mpi/loaded.hpp"

namespace hetstage::server {

/// Moves its share of a server's transfers over MPI, until the server's end of `socket` closes.
/// Transfers that are under way then have `drain_seconds` to end. Returns whether they all have.
///
/// `communicator` has one mover of each server, with the server's number as its rank. The server
/// fails if MPI does, or if messages are under way and none ends for `stall_seconds`.
bool run_mover(Descriptor socket, mpi::Handle communicator, int max_tag, double stall_seconds,
               double drain_seconds);

}  // namespace hetstage::server
