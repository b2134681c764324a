#pragma once

// What is known of the program's windows and allocations. Any thread may call these.

#include <atomic>

#include "storage/windows/window.hpp"

namespace hetstage::windows {

using Regions = std::vector<std::shared_ptr<Region>>;

/// Windows by their handles. A search takes no lock, as every Put makes one.
class WindowTable {
 public:
  /// `win` may be as the program passed it, here and in `translated`.
  Window* find(Handle win) const {
    const Entry* entry = entry_of(win);
    return entry ? entry->window : nullptr;
  }

  /// The displacement to give to MPI. Every instruction here shows in the speed of small transfers.
  [[gnu::always_inline]] Aint translated(Handle win, int rank, Aint displacement) const {
    const Entry* entry = entry_of(win);
    if (!entry || static_cast<unsigned>(rank) >= entry->shifted_count || displacement < 0) {
      return displacement;
    }
    return displacement * entry->peers[rank].unit + entry->peers[rank].shift;
  }

  void add(Window* window);
  void remove(Handle win);

 private:
  /// Entries are reused and never freed, so that a search needs no lock. A free one has handle 0.
  struct Entry {
    Entry* next;
    std::atomic<Handle> handle = 0;
    /// The bits of an argument that belong to the handle.
    const Handle mask = abi().has_int_handles ? UINT32_MAX : Handle{-1};
    Window* window = nullptr;
    const Peer* peers = nullptr;
    /// Of the peers, or 0 if the window is not shifted.
    unsigned shifted_count = 0;
  };

  static std::size_t bucket(std::uint32_t win) { return (win * 0x9e3779b1u) >> 24; }

  [[gnu::always_inline]] const Entry* entry_of(Handle win) const {
    const Entry* entry = buckets_[bucket(win)].load(std::memory_order_acquire);
    while (entry && (entry->handle.load(std::memory_order_acquire) ^ win) & entry->mask) {
      entry = entry->next;
    }
    return entry;
  }

  std::atomic<Entry*> buckets_[256] = {};
};

/// Those that are allocated on storage.
inline constinit WindowTable allocated;

/// The regions of MPI_Alloc_mem, and those of windows, over which programs make other windows too.
void add_memory(std::shared_ptr<Region> region);
/// Null if `base` is not the start of one.
std::shared_ptr<Region> remove_memory(const void* base);
/// The one that holds `address`, or null.
std::shared_ptr<Region> memory_at(const void* address);
Regions all_memory();

/// Such regions in windows of MPI_Win_create and MPI_Win_create_dynamic.
void attach(Handle win, const void* address, std::shared_ptr<Region> region);
/// Those at `address`, or all if that is null.
Regions detach(Handle win, const void* address);
Regions attached(Handle win);
/// Takes it out of the memory, and out of every window that it is attached to.
void forget(const std::shared_ptr<Region>& region);

}  // namespace hetstage::windows
