// What is loaded in this process. It uses nothing of the C++ runtime, as csrc/rank may not.

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "mpi/library.hpp"

namespace hetstage::mpi {
namespace {

/// Null past the last. One at a time, since `dlopen` inside the iteration could deadlock.
const char* loaded_path(int index) {
  struct Search {
    int to_skip;
    const char* path = nullptr;
  } search{index};
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        Search& search = *static_cast<Search*>(data);
        if (search.to_skip-- == 0) search.path = object->dlpi_name;
        return search.path ? 1 : 0;
      },
      &search);
  return search.path;
}

/// A program holds its own copy of each such object that it names, and MPI then uses that one.
Handle predefined(void* library, const char* name) {
  void* copy = ::dlsym(RTLD_DEFAULT, name);
  return reinterpret_cast<Handle>(copy ? copy : ::dlsym(library, name));
}

// clang-format off
constexpr Abi mpich_abi{
    .name = "MPICH", .has_int_handles = true,
    .comm_world = 0x44000000, .comm_self = 0x44000001, .info_null = 0x1c000000,
    .win_null = 0x20000000, .byte = 0x4c00010d, .errors_return = 0x54000001,
    .comm_type_shared = 1, .mode_nosucceed = 16384, .mode_create = 1, .mode_rdwr = 8,
    .win_base = 0x66000001, .win_size = 0x66000003, .win_disp_unit = 0x66000005,
    .win_create_flavor = 0x66000007, .win_flavor_allocate = 2, .win_flavor_shared = 4,
    .err_access = 20, .err_bad_file = 22, .err_file_in_use = 26, .err_info_value = 30,
    .err_io = 32, .err_no_space = 36, .max_error_string = 512, .max_info_val = 1024};

constexpr Abi standard_abi{
    .name = "the standard ABI of MPI 5", .has_int_handles = false,
    .comm_world = 0x101, .comm_self = 0x102, .info_null = 0x130,
    .win_null = 0x110, .byte = 0x247, .errors_return = 0x143,
    .comm_type_shared = 221, .mode_nosucceed = 16384, .mode_create = 2, .mode_rdwr = 32,
    .win_base = 601, .win_size = 603, .win_disp_unit = 602,
    .win_create_flavor = 604, .win_flavor_allocate = 312, .win_flavor_shared = 314,
    .err_access = 20, .err_bad_file = 23, .err_file_in_use = 29, .err_info_value = 33,
    .err_io = 35, .err_no_space = 41, .max_error_string = 512, .max_info_val = 1024};

Abi open_mpi(void* library) {
  return {
      .name = "Open MPI", .has_int_handles = false,
      .comm_world = predefined(library, "ompi_mpi_comm_world"),
      .comm_self = predefined(library, "ompi_mpi_comm_self"),
      .info_null = predefined(library, "ompi_mpi_info_null"),
      .win_null = predefined(library, "ompi_mpi_win_null"),
      .byte = predefined(library, "ompi_mpi_byte"),
      .errors_return = predefined(library, "ompi_mpi_errors_return"),
      .comm_type_shared = 0, .mode_nosucceed = 16, .mode_create = 1, .mode_rdwr = 8,
      .win_base = 7, .win_size = 8, .win_disp_unit = 9,
      .win_create_flavor = 10, .win_flavor_allocate = 2, .win_flavor_shared = 4,
      .err_access = 20, .err_bad_file = 23, .err_file_in_use = 29, .err_info_value = 33,
      .err_io = 35, .err_no_space = 41, .max_error_string = 256, .max_info_val = 256};
}
// clang-format on

}  // namespace

const char* home_of(void* address) {
  Dl_info about{};
  return ::dladdr(address, &about) ? about.dli_fname : "";
}

void* library_at(void* address) { return ::dlopen(home_of(address), RTLD_LAZY | RTLD_NOLOAD); }

std::optional<Abi> abi_of(void* library) {
  if (void* version = ::dlsym(library, "PMPI_Abi_get_version")) {
    int major = -1, minor = -1;
    call(version, &major, &minor);
    if (major == 1) return standard_abi;
    if (major > 1) return std::nullopt;
  }
  if (::dlsym(library, "ompi_mpi_comm_world")) return open_mpi(library);
  // MPI_DUP_FN, which every member of MPICH's family exports by this name.
  if (::dlsym(library, "MPIR_Dup_fn")) return mpich_abi;
  return std::nullopt;
}

void* find_definition(const char* name, bool (*is_wanted)(void*)) {
  for (int index = 0; const char* path = loaded_path(index); ++index) {
    if (void* object = *path ? ::dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
      void* address = ::dlsym(object, name);
      ::dlclose(object);
      if (address && is_wanted(address)) return address;
    }
  }
  return nullptr;
}

void* foreign_definition(const char* name) {
  return find_definition(
      name, [](void* address) { return !std::strstr(home_of(address), "/libhetstage_"); });
}

}  // namespace hetstage::mpi
