// Preloaded into every process of a task. It tells the rank's guard of MPI's start and end and of
// MPI_Abort, as neither a split world nor an abort need show in an exit status.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "mpi/loaded.hpp"
#include "rank/notice.hpp"

namespace hetstage::rank {
namespace {

using mpi::Handle;

/// For a program that has taken this library's definition as a sign that its MPI has the function.
int absent(...) {
  std::fputs("hetstage: the program has called a function that its MPI lacks.\n", stderr);
  return 1;
}

/// The definition that `caller` would have been bound to without this library. A process may have
/// several MPIs, as Python keeps each module's libraries out of the global scope.
void* original(const char* name, void* caller) {
  if (void* global = ::dlsym(RTLD_NEXT, name)) return global;
  void* scope = mpi::library_at(caller);
  void* own = scope ? ::dlsym(scope, name) : nullptr;
  // After a tail call, `caller` is in some other library.
  if (!own || own == ::dlsym(RTLD_DEFAULT, name)) own = mpi::foreign_definition(name);
  return own ? own : reinterpret_cast<void*>(absent);
}

/// Of the MPI that `function` has started, by MPI_Init or else as `session`.
void tell_world(void* function, const void* session) {
  // Skips profilers, whose own PMPI call comes here too, and serial stand-ins for MPI: neither has
  // a known ABI.
  void* library = mpi::library_at(function);
  const auto abi = library ? mpi::abi_of(library) : std::nullopt;
  if (!abi) return;
  const auto succeeds = [&](const char* name, auto... arguments) {
    void* address = ::dlsym(library, name);
    return address && mpi::call(address, arguments...) == 0;
  };
  int size = 0;
  if (Handle group = 0; !session) {
    succeeds("PMPI_Comm_size", abi->comm_world, &size);
  } else if (succeeds("PMPI_Group_from_session_pset", abi->load(session), "mpi://WORLD", &group)) {
    succeeds("PMPI_Group_size", abi->load(&group), &size);
    succeeds("PMPI_Group_free", &group);
  }
  if (size) give_notice("world", size, mpi::library_path(::dlsym(library, "PMPI_Comm_size")));
}

template <class... Argument>
int start(void* function, const void* session, Argument... arguments) {
  const int error = mpi::call(function, arguments...);
  if (error) return error;
  tell_world(function, session);
  ::on_exit([](int status, void*) { status ? void() : give_notice("left", 0); }, nullptr);
  return 0;
}

template <class... Argument>
int finalize(void* function, Argument... arguments) {
  give_notice("left", 0);
  return mpi::call(function, arguments...);
}

int abort(void* function, Handle comm, int code) {
  std::fflush(stdout);
  give_notice("abort", code);
  return mpi::call(function, comm, code);
}

}  // namespace

#define ORIGINAL original(__func__, __builtin_return_address(0))
#define INTERPOSE_AS(prefix)                                                                 \
  HETSTAGE_EXPORT int prefix##_Init(int* count, char*** words) {                             \
    return start(ORIGINAL, nullptr, count, words);                                           \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Init_thread(int* count, char*** words, int asked, int* got) { \
    return start(ORIGINAL, nullptr, count, words, asked, got);                               \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Session_init(Handle info, Handle handler, void* session) {    \
    return start(ORIGINAL, session, info, handler, session);                                 \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Finalize() { return finalize(ORIGINAL); }                     \
  HETSTAGE_EXPORT int prefix##_Session_finalize(void* session) {                             \
    return finalize(ORIGINAL, session);                                                      \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Abort(Handle comm, int code) { return abort(ORIGINAL, comm, code); }

INTERPOSE_AS(MPI)
INTERPOSE_AS(PMPI)  // What the Fortran bindings call, and profilers.

/// AddressSanitizer refuses to start behind any preloaded library, unless it is told to. The guard
/// tells it in ASAN_OPTIONS, and this is for a script that has replaced those.
HETSTAGE_EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

}  // namespace hetstage::rank
