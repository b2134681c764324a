#pragma once

#include <functional>
#include <type_traits>
#include <vector>

#include "base/os_error.hpp"
#include "mpi/library.hpp"

namespace hetstage::mpi {

/// One rank's error, as every rank throws it.
struct CollectiveError : OsError {
  CollectiveError(int code, const std::string& cause, int rank, bool is_own)
      : OsError(code, text("rank ", rank, ": ", cause)), cause(cause), is_own(is_own) {}

  std::string cause;
  bool is_own;  ///< True on the rank that it comes from.
};

/// A view of an MPI communicator. All but the accessors are collective, and throw OsError if MPI
/// returns an error.
class Communicator {
 public:
  explicit Communicator(Handle handle, const Library& library = program_library());

  Handle handle() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  void barrier() const { invoke("PMPI_Barrier", handle_); }
  /// The bitwise or of all ranks' `bits`.
  unsigned any(unsigned bits) const { return reduce(bits, library_.abi().op_bor); }
  bool all(bool condition) const { return !any(!condition); }
  /// The `bytes` of rank `root`.
  std::string broadcast(std::string bytes, int root) const;

  /// Every rank's value, in the order of ranks.
  std::vector<std::string> gather(const std::string& own) const;
  template <class Value>
    requires std::is_trivially_copyable_v<Value>
  std::vector<Value> gather(const Value& own) const {
    std::vector<Value> values(size_);
    const int count = sizeof own;
    const Handle byte = library_.abi().byte;
    invoke("PMPI_Allgather", &own, count, byte, values.data(), count, byte, handle_);
    return values;
  }

  /// Runs `work` on every rank and waits for all. If it throws on any, all throw the lowest such
  /// rank's error as a CollectiveError, so that none is left waiting in a later collective.
  void run_on_all(const std::function<void()>& work) const;

  /// Not left to a destructor, because a rank that fails alone must make no collective call.
  void free() { call(library_.function("PMPI_Comm_free"), &handle_); }

 private:
  template <class... Argument>
  void invoke(const char* name, Argument... arguments) const {
    library_.check(call(library_.function(name), arguments...));
  }
  int reduce(int own, Handle operation) const;

  Library library_;
  void* allreduce_;  ///< Looked up once, as every `sync all` of a coarray program calls it.
  Handle handle_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace hetstage::mpi
