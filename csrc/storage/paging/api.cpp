// The calls of ummap.h: they check their arguments, and turn exceptions into codes.

#include <ummap.h>

#include "storage/paging/pager.hpp"

namespace hetstage::paging {
namespace {

constexpr std::size_t default_segment_bytes = 1 << 20;
constexpr std::size_t max_bytes = std::size_t{1} << 56;
constexpr std::size_t max_segments = std::size_t{1} << 30;

// Never destroyed, as exit handlers may still fail.
thread_local std::string& last_error = *new std::string;

/// The work is done on a thread of its own, so that a signal handler that interrupts the caller and
/// touches a map never finds the caller holding what its fault needs.
template <class BusyScope>
int guarded(const BusyScope& work) noexcept {
  int code = 0;
  const auto attempt = [&code, &message = last_error](const auto& action) {
    try {
      action();
    } catch (const std::bad_alloc&) {
      code = ENOMEM;
      message = "out of memory";
    } catch (const std::exception& error) {
      code = errno_of(error);
      message = error.what();
    }
  };
  attempt([&] { signal_free_thread([&] { attempt(work); }).join(); });
  return code;
}

/// Runs `work` on the locked map that contains `address`. `work` must not touch the caller's
/// memory, which may be part of a map.
template <class BusyScope>
int on_map(const void* address, const BusyScope& work) noexcept {
  return guarded([&] {
    auto locked = Pager::instance().lock_map(address);
    work(locked);
  });
}

int refuse(const char* message) noexcept {
  return guarded([&] { fail(EINVAL, message); });
}

template <class Struct>
Struct versioned(const Struct& given, const char* name) {
  if (given.version < 1 || given.version > UMMAP_ABI) {
    fail(EINVAL, "the version of ", name, " is ", given.version, ", and this library knows 1 to ",
         UMMAP_ABI, ". Set it to UMMAP_ABI.");
  }
  return given;
}

void check_size(std::size_t size, const ummap_options& options) {
  if (size == 0 || size > max_bytes) {
    fail(EINVAL, "a map cannot have ", size, " bytes. Use 1 byte to 64 PiB.");
  }
  if (size / options.seg_size > max_segments) {
    fail(EINVAL, "the map would have more than 2**30 segments. Use larger ones.");
  }
  const auto least = std::min(segments_per_instruction * options.seg_size, size);
  if (options.limit < least) {
    fail(EINVAL, "the limit of ", size_text(options.limit), " is less than four segments of ",
         size_text(options.seg_size), ". Raise it, or use smaller segments.");
  }
}

ummap_options completed(ummap_options options, const Settings& settings) {
  if (options.seg_size == 0) options.seg_size = default_segment_bytes;
  options.limit = options.limit ? options.limit : max_bytes;
  if (options.mechanism == 0) options.mechanism = settings.mechanism;
  if (options.seg_size % page_bytes() != 0 || options.seg_size > max_bytes) {
    fail(EINVAL, "a segment cannot have ", options.seg_size, " bytes. Use a multiple of the page ",
         "size, ", page_bytes(), ".");
  }
  if (options.ptype < UMMAP_PTYPE_FIFO || options.ptype > UMMAP_PTYPE_WIRO) {
    fail(EINVAL, "there is no policy ", options.ptype, ". Use a UMMAP_PTYPE_ constant.");
  }
  if (options.mechanism < 0 || options.mechanism > UMMAP_MPROTECT) {
    fail(EINVAL, "there is no mechanism ", options.mechanism,
         ". Use 0, UMMAP_USERFAULTFD or UMMAP_MPROTECT.");
  }
  if (options.read_only && options.skip_read) {
    fail(EINVAL, "a map that is neither read from storage nor written would only have zeros. ",
         "Have it read.");
  }
  return options;
}

std::shared_ptr<Driver> open_driver(const ummap_storage* given, const Needs& needs) {
  if (!given) fail(EINVAL, "the storage is NULL.");
  const auto storage = versioned(*given, "the storage");
  if (storage.flags & ~(UMMAP_CREATE | UMMAP_SPARSE | UMMAP_FORTRAN | UMMAP_SHARED | UMMAP_PRIVATE |
                        UMMAP_WORKER)) {
    fail(EINVAL, "the storage has unknown flags: ", storage.flags, ".");
  }
  if ((storage.flags & UMMAP_SHARED) && (storage.flags & UMMAP_PRIVATE)) {
    fail(EINVAL, "the storage has both UMMAP_SHARED and UMMAP_PRIVATE. Leave one out.");
  }
  if (!storage.variable) return open_file_driver(storage, needs);
  auto driver = open_staged_driver(storage, needs, Pager::instance().registry());
  // Handlers run in reverse order before a fork. Registering ours again, after the client
  // library's, lets it put a map's changes before the connections are paused.
  [[maybe_unused]] static const int once = ::pthread_atfork(Pager::before_fork, nullptr, nullptr);
  return driver;
}

bool allows_writing(int prot) {
  if (prot == PROT_NONE || (prot & ~(PROT_READ | PROT_WRITE))) {
    fail(EINVAL, "prot is ", prot, ". Use PROT_READ, with or without PROT_WRITE.");
  }
  return prot & PROT_WRITE;
}

void* open_map(std::size_t size, const ummap_storage* storage, const ummap_options& given) {
  const auto settings = Settings::from_environment();
  const auto options = completed(versioned(given, "the options"), settings);
  check_size(size, options);
  auto driver =
      open_driver(storage, {size, options.seg_size, !options.skip_read, !options.read_only});
  driver->reserve_space();
  return Pager::instance().open(size, std::move(driver), options, storage->flags, settings);
}

/// Without `carry`, it behaves as umremap.
void* retarget(void* address, std::size_t size, const ummap_storage* storage,
               std::optional<int> carry, bool sync) {
  auto locked = Pager::instance().lock_map(address);
  const auto& options = locked.map->options;
  if (size == 0) size = locked.map->size_bytes();
  check_size(size, options);
  if (!carry) carry = options.read_only ? UMMAP_CARRY_NONE : UMMAP_CARRY_CHANGES;
  if (carry < UMMAP_CARRY_ALL || carry > UMMAP_CARRY_NONE) {
    fail(EINVAL, "carry is ", *carry, ". Use a UMMAP_CARRY_ constant.");
  }
  if (options.read_only && carry != UMMAP_CARRY_NONE) {
    fail(EACCES, "a read-only map cannot write to its new storage. Carry none of it over.");
  }
  locked.lock.unlock();
  auto driver =
      open_driver(storage, {size, options.seg_size, carry == UMMAP_CARRY_NONE, !options.read_only});
  locked.lock.lock();
  Pager::instance().retarget(locked, size, std::move(driver), *carry, sync);
  return locked.map->data();
}

std::int64_t statistic(const Map& map, const std::string& name) {
  if (name == "share_bytes") return Pager::instance().share_bytes();
  const Map::Counts& counts = map.counts;
  const std::map<std::string, std::size_t> statistics{
      {"size_bytes", map.size_bytes()},
      {"segment_bytes", map.options.seg_size},
      {"mechanism", map.options.mechanism},
      {"shared", map.is_shared()},
      {"resident_bytes", counts.resident_bytes},
      {"peak_bytes", counts.peak_bytes},
      {"pinned_bytes", counts.pinned_bytes},
      {"dirty_segments", map.segments().dirty_count()},
      {"read_bytes", counts.read_bytes},
      {"written_bytes", counts.written_bytes},
      {"writes", counts.writes},
      {"faults", counts.faults},
      {"evictions", counts.evictions}};
  if (!statistics.contains(name)) fail(EINVAL, "a map has no figure '", name.substr(0, 80), "'.");
  return statistics.at(name);
}

/// Registered at load time, because a forked child counts as a worker even if its parent has no
/// map.
[[gnu::constructor]] void at_load() {
  ::pthread_atfork(Pager::before_fork, Pager::after_fork_in_parent, Pager::after_fork_in_child);
}

/// Comes after the program's exit handlers and destructors, which may still change a map.
[[gnu::destructor]] void at_exit() { ummap_finish(); }

}  // namespace
}  // namespace hetstage::paging

using namespace hetstage::paging;

const char* ummap_last_error() { return last_error.c_str(); }

int ummap(size_t size, size_t seg_size, int prot, int fd, off_t offset, int flush_interval,
          int read_file, int ptype, void** addr) {
  if (!addr) return refuse("addr is NULL.");
  *addr = nullptr;
  return guarded([&] {
    const ummap_storage file{.version = UMMAP_ABI, .fd = fd, .offset = offset};
    *addr = open_map(
        size, &file,
        {UMMAP_ABI, ptype, seg_size, 0, !allows_writing(prot), !read_file, flush_interval});
  });
}

int ummap_open(size_t size, const ummap_storage* storage, const ummap_options* options,
               void** addr) {
  if (!addr) return refuse("addr is NULL.");
  *addr = nullptr;
  return guarded(
      [&] { *addr = open_map(size, storage, options ? *options : ummap_options{UMMAP_ABI}); });
}

int umsync(void* addr, int evict) {
  return on_map(addr, [&](auto& locked) { locked.map->sync(locked.lock, locked.all(), evict); });
}

int ummap_sync_range(void* addr, size_t size, int evict) {
  return on_map(addr,
                [&](auto& locked) { locked.map->sync(locked.lock, locked.range(size), evict); });
}

int ummap_discard(void* addr) {
  return on_map(addr, [](auto& locked) { locked.map->discard(locked.lock); });
}

int umremap(void* old_addr, size_t size, int fd, off_t offset, int sync, void** new_addr) {
  if (!new_addr) return refuse("new_addr is NULL.");
  const ummap_storage file{.version = UMMAP_ABI, .flags = UMMAP_SPARSE, .fd = fd, .offset = offset};
  return guarded([&] { *new_addr = retarget(old_addr, size, &file, std::nullopt, sync); });
}

int ummap_retarget(void* old_addr, size_t size, const ummap_storage* storage, int carry, int sync,
                   void** new_addr) {
  if (!new_addr) return refuse("new_addr is NULL.");
  return guarded([&] { *new_addr = retarget(old_addr, size, storage, carry, sync); });
}

int ummap_next_written(void* addr, size_t* start, size_t* size) {
  if (!start || !size) return refuse("start or size is NULL.");
  Range run{*start, 0};
  const int code = on_map(addr, [&](auto& locked) { run = locked.map->next_written(run.start); });
  *start = run.start;
  *size = run.size;
  return code;
}

int umunmap(void* addr, int sync) {
  return on_map(addr, [&](auto& locked) {
    if (sync) locked.map->sync(locked.lock, locked.all(), false);
    Pager::instance().close(locked);
  });
}

int ummap_finish() {
  return Pager::exists() ? guarded([] { Pager::instance().prepare_to_exit(); }) : 0;
}

int ummap_pin(void* addr, size_t size, int prot) {
  return on_map(addr, [&](auto& locked) {
    Pager::instance().pin(locked, locked.range(size), allows_writing(prot));
  });
}

int ummap_unpin(void* addr, size_t size, int prot) {
  return on_map(addr, [&](auto& locked) {
    Pager::instance().unpin(locked, locked.range(size), allows_writing(prot));
  });
}

int ummap_stat(void* addr, const char* name, int64_t* value) {
  if (!name || !value) return refuse("name or value is NULL.");
  return guarded([&] {
    const std::string wanted = name;
    const auto found = statistic(*Pager::instance().lock_map(addr).map, wanted);
    *value = found;
  });
}
