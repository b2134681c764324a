#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "mpi/library.hpp"

namespace hetstage::mpi {

/// Nonblocking messages of bytes on one communicator, for one thread. Each has less than 2 GiB.
/// All methods throw OsError if MPI returns an error.
class Requests {
 public:
  explicit Requests(Handle communicator);

  /// These add a request at the end.
  void send(std::span<std::byte> bytes, int peer, int tag);
  void receive(std::span<std::byte> bytes, int peer, int tag);

  /// Lets MPI progress, and removes the requests that are complete. Returns their positions, last
  /// first, so that the caller can erase them from a list of its own.
  std::span<const int> test();

  /// Lets MPI progress when there is no request. One can complete before MPI has sent the peer its
  /// final message, as in Open MPI with a full socket.
  void progress();

 private:
  /// Larger than any MPI's MPI_Status.
  struct Status {
    std::int64_t opaque[8];
  };

  void* add_handle();

  Handle communicator_;
  int own_rank_ = 0;
  std::size_t handle_bytes_;
  std::vector<std::byte> handles_;  ///< An array of MPI_Request.
  std::vector<int> complete_;
  std::vector<Status> statuses_;
};

}  // namespace hetstage::mpi
