#pragma once

#include <map>
#include <vector>

#include "mpi/library.hpp"
#include "storage/coarrays/coarray.hpp"

namespace hetstage::coarrays {

/// The allocatable components of coarrays.
///
/// OpenCoarrays attaches each one's memory, and its token, to a dynamic window. Types are not
/// known here, so an aligned word that is exactly the address of such a block is taken for a
/// pointer to it, as a conservative garbage collector does.
class Components {
 public:
  explicit Components(mpi::Handle window) : window_(window) {}

  mpi::Handle window() const { return window_; }
  void attached(Bytes block) { live_[address(block.data())] = block; }
  void detached(const void* start) { live_.erase(address(start)); }
  bool contains(const void* byte) const;

  /// The blocks that `coarrays` lead to, each behind its address and size.
  std::vector<std::byte> pack(const std::vector<Coarray*>& coarrays) const;
  /// Takes what `pack` gave in an earlier run.
  void unpack(std::vector<std::byte> packed);

  /// Live blocks, by the offset of the word that points to them.
  using Pointers = std::map<std::size_t, Bytes>;
  Pointers pointers(Bytes memory) const;
  /// `memory` has just been loaded from an earlier run. Restores the blocks that it points to, and
  /// relocates the pointers. `initial` are its pointers from before the load, whose blocks are
  /// reused. Returns whether it has any pointers.
  bool restore_pointers(Bytes memory, const Pointers& initial);
  /// Once every coarray is restored.
  void drop_packed();

 private:
  static std::uint64_t address(const void* byte) { return reinterpret_cast<std::uintptr_t>(byte); }
  Bytes allocate(std::size_t size_bytes);

  const mpi::Handle window_;
  /// These are by address; the last two by that in the earlier run.
  std::map<std::uint64_t, Bytes> live_, stored_, relocated_;
  std::vector<std::byte> packed_;
};

}  // namespace hetstage::coarrays
