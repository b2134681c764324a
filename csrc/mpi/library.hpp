#pragma once

// The program's MPI, whichever it is, without its header and without linking to it.
//
// On 64-bit Linux an int and a pointer travel alike as arguments, so one declaration serves MPIs
// whose handles are either. Only constants, and handles in memory, depend on the ABI.

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#define HETSTAGE_EXPORT extern "C" __attribute__((visibility("default")))

/// Calls MPI's own PMPI_name, past every library that stands in for it.
#define PMPI(name, ...) ::hetstage::mpi::call(PMPI_ADDRESS(name), __VA_ARGS__)
#define PMPI_ADDRESS(name)                                                 \
  [] {                                                                     \
    static void* const address = ::hetstage::mpi::function("PMPI_" #name); \
    return address;                                                        \
  }()

namespace hetstage::mpi {

static_assert(sizeof(void*) == 8);

using Handle = std::intptr_t;
/// MPI_Aint and MPI_Count.
using Aint = std::intptr_t;

/// What mpi.h defines, by the same names. Tests hold each against the real headers.
struct Abi {
  const char* name;
  bool has_int_handles;
  Handle comm_world, comm_self, info_null, win_null, byte, errors_return;
  int comm_type_shared, mode_nosucceed, mode_create, mode_rdwr;
  int win_base, win_size, win_disp_unit, win_create_flavor, win_flavor_allocate, win_flavor_shared;
  int err_access, err_bad_file, err_file_in_use, err_info_value, err_io, err_no_space;
  int max_error_string, max_info_val;

  /// An argument that was declared as a Handle, whose upper half may be anything.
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

/// The path of the loaded object that has this address.
const char* home_of(void* address);
/// That object as `dlsym` takes it, or null.
void* library_at(void* address);
/// Of that library or those that it needs, if one is an MPI of a known kind.
std::optional<Abi> abi_of(void* library);
/// In any loaded object, as Python keeps its libraries out of the global scope. Null if none has
/// it.
void* find_definition(const char* name, bool (*is_wanted)(void* address));
/// The first that is not hetstage's.
void* foreign_definition(const char* name);

/// Found at the first call. Ends the process if no MPI is loaded, or one of an unknown ABI.
const Abi& abi();

/// A function of that MPI, or null.
void* optional_function(const char* name);
/// Ends the process if there is none.
void* function(const char* name);
/// A function of any other loaded library, such as MPI's Fortran binding. Likewise.
void* next_function(const char* name);

/// Pass Aint where MPI takes an MPI_Aint or MPI_Count: nothing converts the arguments.
template <class... Argument>
int call(void* address, Argument... arguments) {
  return reinterpret_cast<int (*)(Argument...)>(address)(arguments...);
}

/// A line on standard error.
void complain(const std::string& message);
/// Complains, and ends the process with status 1, upon which its launcher ends the job.
[[noreturn]] void die(const std::string& message);

/// MPI's words for one of its error codes.
std::string error_text(int code);
/// Throws a storage::Failure unless `code` is MPI_SUCCESS.
void check(int code);

int rank(Handle comm);
int size(Handle comm);

/// Each rank's value, on every rank.
std::vector<std::string> gather(Handle comm, const std::string& mine);

template <class Value>
  requires std::is_trivially_copyable_v<Value> && std::is_class_v<Value> ||
               std::is_integral_v<Value>
           std::vector<Value> gather(Handle comm, const Value& mine) {
  std::vector<Value> all(size(comm));
  const int bytes = sizeof(Value);
  check(PMPI(Allgather, &mine, bytes, abi().byte, all.data(), bytes, abi().byte, comm));
  return all;
}

}  // namespace hetstage::mpi
