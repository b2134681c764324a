#pragma once

// The files of all ranks of one host, mapped into each of them.

#include <optional>

#include "storage/windows/private_communicator.hpp"
#include "storage/windows/region.hpp"

namespace hetstage::windows {

/// Where the parts of a window lie in relation to each other.
struct Layout {
  std::vector<Part> parts;
  /// Each part begins where the one before it ends.
  bool is_consecutive = false;

  /// Throws if two consecutive parts would need one page for different things.
  void check_boundaries() const;

  /// How much memory to ask for, for each rank. With `slack`, it may start anywhere in a page.
  std::vector<std::size_t> allocation_sizes(bool slack) const;
  /// Where each part begins, if the ranks' allocations begin at `starts`.
  std::vector<std::byte*> bases(const std::vector<std::byte*>& starts) const;
};

/// Maps the ranks' files over memory that MPI has allocated, and restores that memory in the end.
class Overlay {
 public:
  /// Collective.
  Overlay(const mpi::Communicator& comm, const Layout& layout, Region& own);
  Overlay(const Overlay&) = delete;
  ~Overlay() { unmap_files(); }

  /// Throws if a file cannot be mapped, or is another one here than for its rank.
  void map_files(const std::vector<std::byte*>& bases);
  void unmap_files();

 private:
  struct Covered {
    storage::PageRange pages;
    /// A second mapping of what was there. Private memory can have none, and needs none.
    void* aside;
  };

  int rank_;
  std::vector<Part> parts_;
  Region& own_;
  std::vector<std::string> paths_;
  std::vector<storage::FileId> identities_;
  std::vector<Covered> covered_;
};

}  // namespace hetstage::windows
