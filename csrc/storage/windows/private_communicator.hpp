#pragma once

#include "mpi/communicator.hpp"

namespace hetstage::windows {

/// A copy of a program's communicator, on which MPI returns its errors and calls no handler.
class PrivateCommunicator : public mpi::Communicator {
 public:
  /// Splits, because MPI_Comm_dup would run the program's attribute callbacks.
  explicit PrivateCommunicator(mpi::Handle original) : Communicator(split(original)) {
    mpi::check(PMPI(Comm_set_errhandler, handle(), mpi::abi().errors_return));
  }
  PrivateCommunicator(const PrivateCommunicator&) = delete;
  ~PrivateCommunicator() { free(); }

  /// For each rank, the lowest rank on its host. Collective.
  std::vector<int> hosts() const {
    mpi::Handle made = 0;
    mpi::check(PMPI(Comm_split_type, handle(), mpi::abi().comm_type_shared, 0, mpi::abi().info_null,
                    &made));
    Communicator host(made);
    const int lowest = host.gather(rank()).front();
    host.free();
    return gather(lowest);
  }

 private:
  static mpi::Handle split(mpi::Handle original) {
    mpi::Handle made = 0;
    mpi::check(PMPI(Comm_split, original, 0, 0, &made));
    return made;
  }
};

}  // namespace hetstage::windows
