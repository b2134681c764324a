// What src/hetstage/storage/_windows.py calls, where nothing is preloaded. These windows are not in
// the registry, so a preloaded copy of this library passes their calls on unchanged.

#include <sys/mman.h>

#include "storage/windows/window.hpp"

namespace hetstage::windows {
namespace {

thread_local std::string last_error;

/// Returns 0 or an errno value.
template <class Work>
int attempt(Work work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return errno_of(error);
  }
}

struct Allocation {
  /// Null if it is in memory.
  Region* region;
  std::byte* base;
  Aint is_restored;
  Window* window;
  Handle handle;
  const Peer* peers;
  Aint is_shifted;
  Aint has_peers_mapped;
};

void show(Region* region, Allocation* made) {
  made->region = region;
  made->base = region->base();
  made->is_restored = region->is_restored();
}

}  // namespace

HETSTAGE_EXPORT const char* hetstage_windows_error() { return last_error.c_str(); }

HETSTAGE_EXPORT const char* hetstage_windows_abi() { return abi().name; }

HETSTAGE_EXPORT int hetstage_windows_allocate(Aint size, Aint unit, Handle info, Handle comm,
                                              Aint is_shared, Allocation* made) {
  return attempt([&] {
    Window* window =
        Window::allocate(size, unit, abi().handle(info), abi().handle(comm), is_shared).release();
    if (!window) return;
    *made = {.window = window,
             .handle = window->handle(),
             .peers = window->peers().data(),
             .is_shifted = window->is_shifted(),
             .has_peers_mapped = window->has_peers_mapped()};
    show(window->region().get(), made);
  });
}

HETSTAGE_EXPORT int hetstage_windows_free(Window* window) {
  return attempt([&] { std::unique_ptr<Window>(window)->free(); });
}

HETSTAGE_EXPORT int hetstage_windows_allocate_memory(Aint size, Handle info, Allocation* made) {
  return attempt([&] {
    Region* region = allocate_alone(read_request(abi().handle(info), Kind::memory), size).release();
    region->is_exposed = true;
    show(region, made);
  });
}

HETSTAGE_EXPORT int hetstage_windows_free_memory(Region* region) {
  return attempt([&] { std::unique_ptr<Region>(region)->close(); });
}

HETSTAGE_EXPORT int hetstage_windows_sync(Region* region) {
  return attempt([&] { region->sync(); });
}

HETSTAGE_EXPORT int hetstage_windows_evict(Region* region) {
  const Part& part = region->part();
  const storage::PageRange pages(region->base() + part.stored_start, part.stored_size);
  if (part.stored_size) ::madvise(pages.start, pages.size, MADV_DONTNEED);
  return 0;
}

HETSTAGE_EXPORT int hetstage_windows_describe(Region* region, Handle info) {
  return attempt([&] { set_all(abi().handle(info), region->description()); });
}

}  // namespace hetstage::windows
