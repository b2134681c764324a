#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "mpi/communicator.hpp"
#include "storage/extent.hpp"

namespace hetstage::windows {

using mpi::abi;
using mpi::Aint;
using mpi::check;
using mpi::Handle;
using storage::page_bytes;
using storage::round_up;

using Pairs = std::vector<std::pair<std::string, std::string>>;

/// What an info object says of an allocation.
struct Hints {
  /// Unset where `alloc_type` is not given.
  std::optional<bool> on_storage;
  std::string filename;
  std::size_t offset = 0;
  /// The share that is on storage.
  double factor = 1;
  bool storage_first = false;
  bool unlink = false;
  bool discard = false;
  bool reshape = false;
  bool noncontig = false;
  mode_t permissions = 0666;
  /// For madvise.
  int advice = 0;
  /// Those of MPI-IO, as they were given.
  Pairs for_files;
};

/// Throws OsError.
Hints read_hints(Handle info);

/// As MPI_Win_get_info gives them.
Pairs describe(const Hints& hints);

/// Leaves out values that are too long for this MPI.
void set_all(Handle info, const Pairs& pairs);

/// A copy of an info object, with some more.
class Info {
 public:
  Info(Handle original, const Pairs& added);
  Info(const Info&) = delete;
  ~Info() { PMPI(Info_free, &stored_); }
  Handle get() const { return abi().load(&stored_); }

 private:
  Handle stored_ = 0;
};

}  // namespace hetstage::windows
