// The calls that describe a window. They answer for the one that the program asked for.

#include <algorithm>

#include "storage/windows/interpose.hpp"
#include "storage/windows/registry.hpp"

namespace hetstage::windows {
namespace {

template <class Unit>
int query(void* real, Handle win, int rank, Aint* size, Unit* unit, void** base) {
  const Window* window = allocated.find(win);
  if (!window || !window->has_peers_mapped() || rank >= std::ssize(window->peers())) {
    return mpi::call(real, win, rank, size, unit, base);
  }
  const std::vector<Peer>& peers = window->peers();
  // MPI_PROC_NULL asks for the first part that is not empty.
  const auto first = std::ranges::find_if(peers, &Peer::size);
  const Peer& peer = rank >= 0 ? peers[rank] : first == peers.end() ? peers.front() : *first;
  *size = peer.size;
  *unit = peer.unit;
  *base = peer.base;
  return 0;
}

/// As Fortran gets it. MPICH's keys for Fortran are one above those for C, which are odd.
void amend_attribute(const int* win, int key, Aint* value) {
  const mpi::Abi& mpi = abi();
  const Window* window = nullptr;
  if (mpi.has_int_handles) {
    window = allocated.find(*win);
    key -= key % 2 == 0;
  } else {
    void* convert = mpi::program_library().find("PMPI_Win_f2c");
    if (!convert) convert = PMPI_ADDRESS(Win_fromint);
    window = allocated.find(reinterpret_cast<Handle (*)(int)>(convert)(*win));
  }
  if (!window) return;
  if (key == mpi.win_base) *value = reinterpret_cast<Aint>(window->own().base);
  if (key == mpi.win_size) *value = window->own().size;
  if (key == mpi.win_disp_unit) *value = window->own().unit;
  if (key == mpi.win_create_flavor) *value = window->flavor();
}

}  // namespace

INTERPOSE(Win_shared_query, Handle win, int rank, Aint* size, int* unit, void** base) {
  return query(PMPI_ADDRESS(Win_shared_query), win, rank, size, unit, base);
}

INTERPOSE(Win_shared_query_c, Handle win, int rank, Aint* size, Aint* unit, void** base) {
  static void* const real = mpi::program_library().find("PMPI_Win_shared_query_c");
  if (real) return query(real, win, rank, size, unit, base);
  int narrow = 0;
  const int code = MPI_Win_shared_query(win, rank, size, &narrow, base);
  *unit = narrow;
  return code;
}

INTERPOSE(Win_get_attr, Handle win, int key, const void** value, int* is_set) {
  const int code = PMPI(Win_get_attr, win, key, value, is_set);
  const Window* window = code ? nullptr : allocated.find(win);
  if (!window) return code;
  if (key == abi().win_base) *value = window->own().base;
  if (key == abi().win_size) *value = &window->own().size;
  if (key == abi().win_disp_unit) *value = &window->unit();
  if (key == abi().win_create_flavor) *value = &window->flavor();
  return 0;
}

// The one call that the Fortran bindings do not make through C's.
#define FORTRAN_ATTRIBUTE(name)                                                       \
  HETSTAGE_EXPORT void name(const int* win, const int* key, Aint* value, int* is_set, \
                            int* error) {                                             \
    static void* const real = mpi::next_function(#name);                              \
    reinterpret_cast<decltype(&name)>(real)(win, key, value, is_set, error);          \
    amend_attribute(win, *key, value);                                                \
  }
FORTRAN_ATTRIBUTE(mpi_win_get_attr_)
FORTRAN_ATTRIBUTE(mpi_win_get_attr__)
FORTRAN_ATTRIBUTE(mpi_win_get_attr_f08_)

INTERPOSE(Win_get_info, Handle win, void* info) {
  if (const int code = PMPI(Win_get_info, win, info)) return code;
  try {
    if (Window* window = allocated.find(win)) {
      set_all(abi().load(info), window->region()->description());
    } else if (const Regions regions = attached(abi().handle(win)); !regions.empty()) {
      set_all(abi().load(info), regions.front()->description());
    }
    return 0;
  } catch (const std::exception&) {  // MPI has called its handler.
    return abi().err_info_value;
  }
}

}  // namespace hetstage::windows
