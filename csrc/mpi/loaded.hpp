#pragma once

// Finding an MPI among the loaded libraries, and calling it without its header. None of this needs
// the C++ runtime, which csrc/rank must do without.
//
// On 64-bit Linux an int and a pointer are passed in the same way, so one declaration serves MPIs
// whose handles are either. Only constants, and handles in memory, depend on the ABI.

#include <cstdint>
#include <optional>

#define HETSTAGE_EXPORT extern "C" __attribute__((visibility("default")))

namespace hetstage::mpi {

static_assert(sizeof(void*) == 8);
using Handle = std::intptr_t;
/// MPI_Aint and MPI_Count.
using Aint = std::intptr_t;

/// The constants of mpi.h, by the same names. A test compares them with the real headers.
struct Abi {
  const char* name;
  bool has_int_handles;
  Handle comm_world, comm_self, info_null, win_null, byte, int_type, op_min, op_bor, errors_return;
  int comm_type_shared, mode_nosucceed, mode_create, mode_rdwr;
  int win_base, win_size, win_disp_unit, win_create_flavor, win_flavor_allocate, win_flavor_shared;
  int err_access, err_bad_file, err_file_in_use, err_info_value, err_io, err_no_space;
  int max_error_string, max_info_val;

  /// Cleans an argument that was declared as a Handle: the upper half of an int is undefined.
  Handle handle(Handle word) const { return has_int_handles ? static_cast<int>(word) : word; }
  Handle load(const void* at) const {
    return has_int_handles ? *static_cast<const int*>(at) : *static_cast<const Handle*>(at);
  }
  void store(void* at, Handle value) const {
    if (has_int_handles) {
      *static_cast<int*>(at) = static_cast<int>(value);
    } else {
      *static_cast<Handle*>(at) = value;
    }
  }
};

/// The ABI of the MPI that `scope`, a handle from `dlopen`, is or links. None if it is not known.
std::optional<Abi> abi_of(void* scope);

/// The path of the loaded library that contains `address`.
const char* library_path(void* address);
/// That library's handle for `dlsym`, or null.
void* library_at(void* address);

/// Searches every loaded library, as Python keeps its modules' libraries out of the global scope.
/// Null if none has a definition that `is_wanted`.
void* find_definition(const char* name, bool (*is_wanted)(void* address));
/// The first definition that is not in one of hetstage's preloaded libraries.
void* foreign_definition(const char* name);

/// Nothing converts the arguments, so pass an Aint where MPI takes an MPI_Aint or MPI_Count.
template <class... Argument>
int call(void* address, Argument... arguments) {
  return reinterpret_cast<int (*)(Argument...)>(address)(arguments...);
}

}  // namespace hetstage::mpi
