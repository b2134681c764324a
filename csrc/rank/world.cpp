// Preloaded into every process of a task. It tells the rank's guard of MPI_Init and MPI_Abort
// (guard/notices.hpp), as neither a split world nor an abort need show in an exit status.

#include <dlfcn.h>
#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "storage/pmpi/mpi.hpp"
#include "wire/descriptor.hpp"

namespace hetstage::rank {
namespace {

void give_notice(const char* what, int number, const std::string& detail = "") {
  const char* path = std::getenv("HETSTAGE_NOTICES");
  const Descriptor pipe(path ? ::open(path, O_WRONLY | O_CLOEXEC) : -1);
  if (pipe) ::dprintf(pipe.get(), "%s %d %d %.1000s\n", what, ::getpid(), number, detail.c_str());
}

/// The definition that `caller` would have been bound to without this library. A process may have
/// several MPIs, as Python keeps each module's libraries out of the global scope.
void* original(const char* name, void* caller) {
  if (void* global = ::dlsym(RTLD_NEXT, name)) return global;
  void* scope = pmpi::library_at(caller);
  void* own = scope ? ::dlsym(scope, name) : nullptr;
  // After a tail call, `caller` is in some other library.
  return own && own != ::dlsym(RTLD_DEFAULT, name) ? own : pmpi::next_function(name);
}

/// By an mpiexec that the task has run itself.
bool is_started_alone() {
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (const char* size = std::getenv(name); size && !std::strcmp(size, "1")) return true;
  }
  return false;
}

template <class... Argument>
int init(void* function, Argument... arguments) {
  const char* ranks = std::getenv("HETSTAGE_RANKS");
  const bool is_nested = is_started_alone() && ranks && std::strcmp(ranks, "1");
  const int error = pmpi::call(function, arguments...);
  if (error || is_nested) return error;
  // A profiler has no ABI, and its own call comes here too. Nor have serial stand-ins for MPI.
  void* library = pmpi::library_at(function);
  const auto abi = library ? pmpi::abi_of(library) : std::nullopt;
  void* get_size = abi ? ::dlsym(library, "PMPI_Comm_size") : nullptr;
  if (int size = 0; get_size && pmpi::call(get_size, abi->comm_world, &size) == 0) {
    give_notice("world", size, pmpi::home_of(get_size));
  }
  return error;
}

int abort(void* function, pmpi::Handle comm, int code) {
  std::fflush(stdout);
  give_notice("abort", code);
  return pmpi::call(function, comm, code);
}

}  // namespace

#define ORIGINAL original(__func__, __builtin_return_address(0))
#define INTERPOSE_AS(prefix)                                                                 \
  HETSTAGE_EXPORT int prefix##_Init(int* count, char*** words) {                             \
    return init(ORIGINAL, count, words);                                                     \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Init_thread(int* count, char*** words, int asked, int* got) { \
    return init(ORIGINAL, count, words, asked, got);                                         \
  }                                                                                          \
  HETSTAGE_EXPORT int prefix##_Abort(pmpi::Handle comm, int code) {                          \
    return abort(ORIGINAL, comm, code);                                                      \
  }

INTERPOSE_AS(MPI)
INTERPOSE_AS(PMPI)  // What the Fortran bindings call, and profilers.

/// AddressSanitizer refuses to start behind any preloaded library, unless it is told to.
HETSTAGE_EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

}  // namespace hetstage::rank
