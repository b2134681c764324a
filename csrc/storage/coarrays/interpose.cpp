/// The interposed calls. Those that do not come from OpenCoarrays are passed on unchanged.

#include <dlfcn.h>

#include "storage/coarrays/runtime.hpp"

/// The next preloaded library's function, or else MPI's.
#define NEXT(name, ...)                                         \
  hetstage::mpi::call([] {                                      \
    static void* const next = ::dlsym(RTLD_NEXT, "MPI_" #name); \
    return next ? next : PMPI_ADDRESS(name);                    \
  }() __VA_OPT__(, ) __VA_ARGS__)

namespace {

using hetstage::coarrays::Runtime;
using hetstage::coarrays::Settings;
using hetstage::mpi::abi;
using hetstage::mpi::Aint;
using hetstage::mpi::Handle;

constexpr int sync_images_tag = 424242;

/// From the start of OpenCoarrays to the end of MPI.
Runtime* runtime = nullptr;
bool has_main_started = false;

using Main = int (*)(int, char**, char**);
Main program_main = nullptr;

/// OpenCoarrays starts with a window on one int, and then a dynamic one on the same communicator.
thread_local struct {
  Handle comm = 0, window = 0;
} status;

bool is_ours(Handle comm) { return runtime && abi().handle(comm) == runtime->comm(); }

bool holds_components(Handle window) {
  return runtime && abi().handle(window) == runtime->components().window();
}

int main_after_restoring(int count, char** arguments, char** environment) {
  has_main_started = true;
  if (runtime) runtime->start_main();
  return program_main(count, arguments, environment);
}

}  // namespace

/// Static coarrays are made and initialized by constructors, which this runs before `main`.
HETSTAGE_EXPORT int __libc_start_main(Main main, int count, char** arguments, void* init,
                                      void* fini, void* loader_fini, void* stack_end) {
  program_main = main;
  return hetstage::mpi::call(::dlsym(RTLD_NEXT, "__libc_start_main"), main_after_restoring, count,
                             arguments, init, fini, loader_fini, stack_end);
}

HETSTAGE_EXPORT int MPI_Win_create(void* base, Aint size, int unit, Handle info, Handle comm,
                                   void* window) {
  const int code = NEXT(Win_create, base, size, unit, info, comm, window);
  status = {};
  if (!code && size == sizeof(int) && unit == 1 && abi().handle(comm) != abi().comm_world)
    status = {abi().handle(comm), abi().load(window)};
  return code;
}

HETSTAGE_EXPORT int MPI_Win_create_dynamic(Handle info, Handle comm, void* window) {
  const int code = NEXT(Win_create_dynamic, info, comm, window);
  if (!code && !runtime && abi().handle(comm) == status.comm && Settings::are_wanted())
    runtime = new Runtime(status.comm, abi().load(window), status.window, has_main_started);
  return code;
}

HETSTAGE_EXPORT int MPI_Win_allocate(Aint size, int unit, Handle info, Handle comm, void** base,
                                     void* window) {
  if (is_ours(comm)) return runtime->allocate(size, base, window, __builtin_return_address(0));
  return NEXT(Win_allocate, size, unit, info, comm, base, window);
}

HETSTAGE_EXPORT int MPI_Win_free(void* window) {
  const Handle freed = abi().load(window);
  const int code = NEXT(Win_free, window);
  if (runtime) runtime->freed(freed);
  return code;
}

HETSTAGE_EXPORT int MPI_Win_lock(int type, int rank, int assertions, Handle window) {
  if (runtime) runtime->locking(abi().handle(window));
  return NEXT(Win_lock, type, rank, assertions, window);
}

HETSTAGE_EXPORT int MPI_Win_attach(Handle window, std::byte* base, Aint size) {
  if (holds_components(window)) runtime->components().attached({base, std::size_t(size)});
  return NEXT(Win_attach, window, base, size);
}

HETSTAGE_EXPORT int MPI_Win_detach(Handle window, const void* base) {
  if (holds_components(window)) runtime->components().detached(base);
  return NEXT(Win_detach, window, base);
}

HETSTAGE_EXPORT int MPI_Barrier(Handle comm) {
  if (!is_ours(comm)) return NEXT(Barrier, comm);
  runtime->barrier(__builtin_return_address(0));
  return 0;
}

HETSTAGE_EXPORT int MPI_Irecv(int* buffer, int count, Handle type, int source, int tag, Handle comm,
                              void* request) {
  if (tag == sync_images_tag && is_ours(comm)) runtime->awaiting(buffer, source);
  return NEXT(Irecv, buffer, count, type, source, tag, comm, request);
}

HETSTAGE_EXPORT int MPI_Send(const int* buffer, int count, Handle type, int target, int tag,
                             Handle comm) {
  if (tag == sync_images_tag && is_ours(comm)) buffer = runtime->sending(buffer);
  return NEXT(Send, buffer, count, type, target, tag, comm);
}

HETSTAGE_EXPORT int MPI_Waitany(int count, void* requests, int* index, void* outcome) {
  const int code = NEXT(Waitany, count, requests, index, outcome);
  if (runtime && runtime->is_awaiting()) runtime->arrived(code ? -1 : *index);
  return code;
}

HETSTAGE_EXPORT int MPI_Finalize() {
  if (!runtime && Settings::are_wanted() && !hetstage::mpi::Communicator(abi().comm_world).rank())
    hetstage::mpi::print_warning("no coarrays were kept: this program does not use OpenCoarrays.");
  runtime = nullptr;  // It is not destroyed, as the program may still use mapped coarrays.
  return NEXT(Finalize);
}
