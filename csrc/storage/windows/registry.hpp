#pragma once

// What is known of the program's windows and allocations. Any thread may call these.

#include <atomic>

#include "storage/windows/window.hpp"

namespace hetstage::windows {

using Regions = std::vector<std::shared_ptr<Region>>;

/// Windows by their handles. A search takes no lock, as every Put makes one.
class WindowTable {
 public:
  Window* find(Handle win) const {
    for (const Entry* entry = buckets_[bucket(win)].load(std::memory_order_acquire); entry;
         entry = entry->next) {
      if (entry->handle.load(std::memory_order_acquire) == win) return entry->window;
    }
    return nullptr;
  }
  void add(Window* window);
  void remove(Handle win);

 private:
  /// Never freed, but used again. No handle is 0.
  struct Entry {
    std::atomic<Handle> handle;
    Window* window;
    Entry* next;
  };

  static std::size_t bucket(Handle win) { return (win * 0x9e3779b97f4a7c15u) >> 56; }

  std::atomic<Entry*> buckets_[256] = {};
};

/// Those that are allocated on storage.
inline constinit WindowTable allocated;
/// Whether any window has been shifted. Until then transfers need no search.
inline constinit std::atomic<bool> any_shifted = false;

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
