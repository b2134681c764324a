// The calls that allocate, sync and free.

#include <map>
#include <mutex>

#include "storage/windows/interpose.hpp"
#include "storage/windows/registry.hpp"

namespace hetstage::windows {
namespace {

int error_class(int code) {
  switch (code) {
    case EINVAL:
      return abi().err_info_value;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return abi().err_no_space;
    case EACCES:
    case EPERM:
    case EROFS:
      return abi().err_access;
    case EBUSY:
      return abi().err_file_in_use;
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case ENODEV:
    case ERANGE:
      return abi().err_bad_file;
    default:
      return abi().err_io;
  }
}

/// An error code of MPI's whose text is `message`, as far as MPI has room for it.
int error_code(int code, const std::string& message) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, int>;
  constexpr std::size_t max_codes = 100;  // MPI has only so many.
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(message); found != known.end()) return found->second;
  int made = 0;
  if (known.size() == max_codes || PMPI(Add_error_code, error_class(code), &made)) {
    return error_class(code);
  }
  PMPI(Add_error_string, made, message.substr(0, abi().max_error_string - 1).c_str());
  return known[message] = made;
}

/// Runs `work`, and turns what it throws into an error of MPI's, for the handler of `object`.
template <class Work>
int with_error_handler(void* call_errhandler, Handle object, Work work) {
  int code = EIO;
  std::string message;
  try {
    return work();
  } catch (const std::exception& error) {
    message = error.what();
    code = errno_of(error);
    const auto* shared = dynamic_cast<const mpi::CollectiveError*>(&error);
    if (!shared || shared->is_own) mpi::print_warning("storage window: " + message);
    // Otherwise another rank's abort could come before the cause is printed.
    if (shared && object != abi().comm_self) PMPI(Barrier, object);
  }
  const int result = error_code(code, message);
  mpi::call(call_errhandler, object, result);
  return result;
}

template <class Work>
int for_comm(Handle comm, Work work) {
  return with_error_handler(PMPI_ADDRESS(Comm_call_errhandler), comm, work);
}

template <class Work>
int for_window(Handle win, Work work) {
  return with_error_handler(PMPI_ADDRESS(Win_call_errhandler), win, work);
}

int close(Handle comm, Region& region) {
  return for_comm(comm, [&] {
    region.close();
    return 0;
  });
}

/// What the program never frees is written back in MPI_Finalize, which deletes this attribute.
void flush_at_finalize() {
  static std::atomic_flag is_watching;
  int has_world = 0, key = 0;
  PMPI(Initialized, &has_world);
  if (!has_world || is_watching.test_and_set()) return;
  int (*const never_copy)(Handle, int, void*, void*, void*, int*) =
      [](Handle, int, void*, void*, void*, int* is_copied) { return *is_copied = 0; };
  int (*const finish)(Handle, int, void*, void*) = [](Handle, int, void*, void*) {
    int code = 0;
    for (const auto& region : all_memory()) code = std::max(code, close(abi().comm_self, *region));
    return code;
  };
  PMPI(Comm_create_keyval, never_copy, finish, &key, nullptr);
  PMPI(Comm_set_attr, abi().comm_self, key, nullptr);
}

/// Chooses MPI_name_c only if it must: a program may call it on an MPI that has none, because it
/// finds this library's.
#define LARGE(name, unit) \
  ((unit) == static_cast<int>(unit) ? PMPI_ADDRESS(name) : PMPI_ADDRESS(name##_c))

int allocate(void* in_memory, bool is_shared, Aint size, Aint unit, Handle info, Handle comm,
             void** base, void* win) {
  info = abi().handle(info);
  comm = abi().handle(comm);
  int is_inter = 0;
  if (const int code = PMPI(Comm_test_inter, comm, &is_inter)) return code;
  return for_comm(comm, [&] {
    Window* window =
        is_inter ? nullptr : Window::allocate(size, unit, info, comm, is_shared).release();
    if (!window) return mpi::call(in_memory, size, unit, info, comm, base, win);
    allocated.add(window);
    if (window->own().size) add_memory(window->region());
    flush_at_finalize();
    *base = window->own().base;
    abi().store(win, window->handle());
    return 0;
  });
}

/// Memory that the program has from elsewhere cannot be moved to storage.
void track_exposed_memory(Handle win, const void* base, Aint size, bool is_wanted) {
  if (std::shared_ptr<Region> region = memory_at(base)) {
    attach(win, base, std::move(region));
  } else if (static std::atomic_flag has_warned; is_wanted && size && !has_warned.test_and_set()) {
    mpi::print_warning(
        "a window over the program's own memory stays in memory. For storage, get it from "
        "MPI_Win_allocate, or from MPI_Alloc_mem with the hints.");
  }
}

int create(void* real, void* base, Aint size, Aint unit, Handle info, Handle comm, void* win) {
  return for_comm(abi().handle(comm), [&] {
    const int code = mpi::call(real, base, size, unit, info, comm, win);
    if (code) return code;
    const bool is_wanted = read_hints(abi().handle(info)).on_storage.value_or(!folder().empty());
    track_exposed_memory(abi().load(win), base, size, is_wanted);
    return 0;
  });
}

}  // namespace

INTERPOSE(Win_allocate, Aint size, int unit, Handle info, Handle comm, void** base, void* win) {
  return allocate(PMPI_ADDRESS(Win_allocate), false, size, unit, info, comm, base, win);
}

INTERPOSE(Win_allocate_c, Aint size, Aint unit, Handle info, Handle comm, void** base, void* win) {
  return allocate(LARGE(Win_allocate, unit), false, size, unit, info, comm, base, win);
}

INTERPOSE(Win_allocate_shared, Aint size, int unit, Handle info, Handle comm, void** base,
          void* win) {
  return allocate(PMPI_ADDRESS(Win_allocate_shared), true, size, unit, info, comm, base, win);
}

INTERPOSE(Win_allocate_shared_c, Aint size, Aint unit, Handle info, Handle comm, void** base,
          void* win) {
  return allocate(LARGE(Win_allocate_shared, unit), true, size, unit, info, comm, base, win);
}

INTERPOSE(Alloc_mem, Aint size, Handle info, void** base) {
  // Where MPI 3 and MPI 4 agree: programs set the handler of MPI_COMM_WORLD, or of both.
  return for_comm(abi().comm_world, [&] {
    const Request request = read_request(abi().handle(info), Kind::memory);
    if (!*request.on_storage) return PMPI(Alloc_mem, size, info, base);
    const std::shared_ptr<Region> region = allocate_alone(request, size);
    add_memory(region);
    flush_at_finalize();
    *base = region->base();
    return 0;
  });
}

INTERPOSE(Free_mem, void* base) {
  const std::shared_ptr<Region> region = remove_memory(base);
  return region ? close(abi().comm_world, *region) : PMPI(Free_mem, base);
}

INTERPOSE(Win_create, void* base, Aint size, int unit, Handle info, Handle comm, void* win) {
  return create(PMPI_ADDRESS(Win_create), base, size, unit, info, comm, win);
}

INTERPOSE(Win_create_c, void* base, Aint size, Aint unit, Handle info, Handle comm, void* win) {
  return create(LARGE(Win_create, unit), base, size, unit, info, comm, win);
}

INTERPOSE(Win_attach, Handle win, void* base, Aint size) {
  if (const int code = PMPI(Win_attach, win, base, size)) return code;
  return for_window(win, [&] {
    track_exposed_memory(abi().handle(win), base, size, !folder().empty());
    return 0;
  });
}

INTERPOSE(Win_detach, Handle win, const void* base) {
  if (const int code = PMPI(Win_detach, win, base); code || !base) return code;
  return for_window(win, [&] {
    for (const auto& region : detach(abi().handle(win), base)) region->flush();
    return 0;
  });
}

INTERPOSE(Win_sync, Handle win) {
  if (const int code = PMPI(Win_sync, win)) return code;
  return for_window(win, [&] {
    if (Window* window = allocated.find(win)) window->region()->sync();
    for (const auto& region : attached(abi().handle(win))) region->sync();
    return 0;
  });
}

INTERPOSE(Win_free, void* win) {
  const Handle handle = win ? abi().load(win) : abi().win_null;
  // An error goes to MPI_COMM_SELF's handler, as the window is freed before a failed write is
  // reported.
  return for_comm(abi().comm_self, [&] {
    if (const std::unique_ptr<Window> window{allocated.find(handle)}) {
      allocated.remove(handle);
      forget(window->region());
      abi().store(win, abi().win_null);
      window->free();
      return 0;
    }
    const Regions regions = detach(handle, nullptr);
    const int code = PMPI(Win_free, win);
    for (const auto& region : regions) region->flush();
    return code;
  });
}

}  // namespace hetstage::windows
