#pragma once

// A window of MPI_Win_allocate or MPI_Win_allocate_shared, with some rank's part on storage.
//
// MPIs are quick on one host only with memory that they have allocated themselves. So there the
// window is one of MPI_Win_allocate_shared, over whose memory every rank maps the files. Where
// that memory does not start on a page, the parts start a little later, and displacements are
// translated. Elsewhere the window is one of MPI_Win_create, over a mapping.

#include "storage/windows/overlay.hpp"

namespace hetstage::windows {

/// One rank's part, as this process sees it. src/hetstage/storage/_windows.py reads these.
struct Peer {
  /// Null where it is not mapped here.
  std::byte* base = nullptr;
  Aint size = 0;
  Aint unit = 1;
  /// From MPI's idea of the base to the true one, in bytes.
  Aint shift = 0;
};

class Window {
 public:
  /// Collective. Null if no rank asks for storage. A OsError is thrown on every rank.
  static std::unique_ptr<Window> allocate(Aint size, Aint unit, Handle info, Handle comm,
                                          bool is_shared);

  /// Collective. It frees even if the data cannot be written back, and then throws.
  void free();

  Handle handle() const { return abi().load(&stored_); }
  const std::shared_ptr<Region>& region() const { return region_; }
  const std::vector<Peer>& peers() const { return peers_; }
  const Peer& own() const { return peers_[comm_.rank()]; }
  /// As MPI_Win_get_attr points to them.
  const int& unit() const { return unit_; }
  const int& flavor() const {
    return is_shared_ ? abi().win_flavor_shared : abi().win_flavor_allocate;
  }
  /// Whether MPI must be given displacements in bytes, with the target's shift.
  bool is_shifted() const { return is_shifted_; }
  bool has_peers_mapped() const { return overlay_.has_value(); }

 private:
  Window(Handle comm, int unit, bool is_shared) : comm_(comm), unit_(unit), is_shared_(is_shared) {}

  void open(const Request& request, const std::vector<int>& hosts);
  void expose(Handle info, const std::vector<int>& hosts);
  void check_pages(const std::vector<int>& hosts) const;
  bool try_overlay(Handle info, bool shifted);
  bool is_seen_by_mpi();
  void map_all();
  void create(Handle info);

  PrivateCommunicator comm_;
  int unit_;
  bool is_shared_;
  bool is_shifted_ = false;
  Layout layout_;
  std::vector<Peer> peers_;
  std::shared_ptr<Region> region_;
  std::optional<AnonymousMapping> anonymous_;
  std::optional<Overlay> overlay_;
  Handle stored_ = 0;
};

}  // namespace hetstage::windows
