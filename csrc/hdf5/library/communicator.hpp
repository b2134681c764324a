#pragma once

#include <functional>
#include <optional>
#include <string>

#include "hdf5/library/abi.hpp"
#include "mpi/communicator.hpp"

namespace hetstage::hdf5 {

/// The ranks that open a file together: those of its MPI-IO communicator, or just this process.
/// It calls the MPI that libhdf5 links. All but the accessors are collective.
class Communicator {
 public:
  Communicator() = default;
  explicit Communicator(Hid mpio_access_list);
  Communicator(const Communicator&) = delete;

  static bool is_mpio(Hid driver);

  bool uses_mpi() const { return uses_mpi_; }
  bool is_parallel() const { return ranks_ && ranks_->size() > 1; }
  bool is_root() const { return is_root_; }

  void barrier() const;
  /// Runs `work` on rank 0. All ranks get its result, or throw its error.
  std::string run_on_root(const std::function<std::string()>& work) const;
  /// Runs `work` on every rank, and waits for all. If it throws on any, all throw.
  void run_on_all(const std::function<void()>& work) const;
  /// All ranks get the bytes of all, in the order of ranks.
  std::string gather(const std::string& own) const;
  /// Not a destructor: a rank that ends alone must call no MPI.
  void free();

 private:
  std::optional<mpi::Communicator> ranks_;
  bool uses_mpi_ = false;
  bool is_root_ = true;
};

}  // namespace hetstage::hdf5
