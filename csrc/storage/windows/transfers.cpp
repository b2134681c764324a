// The calls that name a displacement, which is translated for a shifted window.

#include "storage/windows/interpose.hpp"
#include "storage/windows/registry.hpp"

namespace hetstage::windows {
namespace {

/// Any argument that is only passed on.
using Word = std::intptr_t;

/// The MPI function that a transfer calls. It starts as `find`, which replaces itself, so that
/// later calls need no test.
template <const char* name, class Function>
struct Next;

template <const char* name, class... Parameter>
struct Next<name, int(Parameter...)> {
  static int find(Parameter... arguments) {
    call = reinterpret_cast<int (*)(Parameter...)>(mpi::program_library().function(name));
    return call.load()(arguments...);
  }
  static inline constinit std::atomic<int (*)(Parameter...)> call = find;
};

/// For programs that look for MPI_name_c, and find ours where their MPI has none.
template <class... Count>
void* narrowed(void* plain, const char* large, Count... counts) {
  return ((counts == static_cast<int>(counts)) && ...) ? plain
                                                       : mpi::program_library().function(large);
}

}  // namespace

#define LIST(...) __VA_ARGS__
#define TRANSFER(name, parameters, arguments)                          \
  constexpr char name##_symbol[] = "PMPI_" #name;                      \
  INTERPOSE(name, LIST parameters) {                                   \
    at = allocated.translated(win, rank, at);                          \
    return Next<name##_symbol, int parameters>::call.load() arguments; \
  }
#define BOTH_TRANSFERS(name, parameters, arguments, ...)                            \
  TRANSFER(name, parameters, arguments)                                             \
  INTERPOSE(name##_c, LIST parameters) {                                            \
    at = allocated.translated(win, rank, at);                                       \
    return mpi::call(narrowed(PMPI_ADDRESS(name), "PMPI_" #name "_c", __VA_ARGS__), \
                     LIST arguments);                                               \
  }

// A buffer, or a target, with its count and datatype.
#define ORIGIN Word origin, Word count, Word type
#define RESULT Word result, Word result_count, Word result_type
#define TARGET int rank, Aint at, Word target_count, Word target_type
#define ORIGIN_NAMES origin, count, type
#define RESULT_NAMES result, result_count, result_type
#define TARGET_NAMES rank, at, target_count, target_type

// clang-format off
BOTH_TRANSFERS(Put, (ORIGIN, TARGET, Handle win), (ORIGIN_NAMES, TARGET_NAMES, win), count, target_count)
BOTH_TRANSFERS(Get, (ORIGIN, TARGET, Handle win), (ORIGIN_NAMES, TARGET_NAMES, win), count, target_count)
BOTH_TRANSFERS(Rput, (ORIGIN, TARGET, Handle win, Word request),
               (ORIGIN_NAMES, TARGET_NAMES, win, request), count, target_count)
BOTH_TRANSFERS(Rget, (ORIGIN, TARGET, Handle win, Word request),
               (ORIGIN_NAMES, TARGET_NAMES, win, request), count, target_count)
BOTH_TRANSFERS(Accumulate, (ORIGIN, TARGET, Word op, Handle win),
               (ORIGIN_NAMES, TARGET_NAMES, op, win), count, target_count)
BOTH_TRANSFERS(Raccumulate, (ORIGIN, TARGET, Word op, Handle win, Word request),
               (ORIGIN_NAMES, TARGET_NAMES, op, win, request), count, target_count)
BOTH_TRANSFERS(Get_accumulate, (ORIGIN, RESULT, TARGET, Word op, Handle win),
               (ORIGIN_NAMES, RESULT_NAMES, TARGET_NAMES, op, win), count, result_count, target_count)
BOTH_TRANSFERS(Rget_accumulate, (ORIGIN, RESULT, TARGET, Word op, Handle win, Word request),
               (ORIGIN_NAMES, RESULT_NAMES, TARGET_NAMES, op, win, request), count, result_count, target_count)
TRANSFER(Fetch_and_op, (Word origin, Word result, Word type, int rank, Aint at, Word op, Handle win),
         (origin, result, type, rank, at, op, win))
TRANSFER(Compare_and_swap,
         (Word origin, Word compare, Word result, Word type, int rank, Aint at, Handle win),
         (origin, compare, result, type, rank, at, win))
// clang-format on

}  // namespace hetstage::windows
