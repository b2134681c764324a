#include "mpi/loaded.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstring>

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

/// The ABIs, in the order of the columns in `constants_of`.
enum Family { mpich, standard, open_mpi };

Abi constants_of(Family family, void* scope) {
  const auto pick = [&](auto... values) { return std::array{values...}[family]; };
  // Open MPI's handles are the addresses of its variables. If the program names one, the linker
  // gives it a copy, which MPI then uses too.
  const auto handle = [&](Handle in_mpich, Handle in_standard, const char* variable) {
    if (family != open_mpi) return pick(in_mpich, in_standard);
    void* copy = ::dlsym(RTLD_DEFAULT, variable);
    return reinterpret_cast<Handle>(copy ? copy : ::dlsym(scope, variable));
  };
  return {.name = pick("MPICH", "the standard ABI of MPI 5", "Open MPI"),
          .has_int_handles = family == mpich,
          .comm_world = handle(0x44000000, 0x101, "ompi_mpi_comm_world"),
          .comm_self = handle(0x44000001, 0x102, "ompi_mpi_comm_self"),
          .info_null = handle(0x1c000000, 0x130, "ompi_mpi_info_null"),
          .win_null = handle(0x20000000, 0x110, "ompi_mpi_win_null"),
          .byte = handle(0x4c00010d, 0x247, "ompi_mpi_byte"),
          .int_type = handle(0x4c000405, 0x209, "ompi_mpi_int"),
          .op_min = handle(0x58000002, 0x22, "ompi_mpi_op_min"),
          .op_bor = handle(0x58000008, 0x29, "ompi_mpi_op_bor"),
          .errors_return = handle(0x54000001, 0x143, "ompi_mpi_errors_return"),
          .comm_type_shared = pick(1, 221, 0),
          .mode_nosucceed = pick(16384, 16384, 16),
          .mode_create = pick(1, 2, 1),
          .mode_rdwr = pick(8, 32, 8),
          .win_base = pick(0x66000001, 601, 7),
          .win_size = pick(0x66000003, 603, 8),
          .win_disp_unit = pick(0x66000005, 602, 9),
          .win_create_flavor = pick(0x66000007, 604, 10),
          .win_flavor_allocate = pick(2, 312, 2),
          .win_flavor_shared = pick(4, 314, 4),
          .err_access = 20,
          .err_bad_file = pick(22, 23, 23),
          .err_file_in_use = pick(26, 29, 29),
          .err_info_value = pick(30, 33, 33),
          .err_io = pick(32, 35, 35),
          .err_no_space = pick(36, 41, 41),
          .max_error_string = pick(512, 512, 256),
          .max_info_val = pick(1024, 1024, 256)};
}

}  // namespace

const char* library_path(void* address) {
  Dl_info about{};
  return ::dladdr(address, &about) ? about.dli_fname : "";
}

void* library_at(void* address) { return ::dlopen(library_path(address), RTLD_LAZY | RTLD_NOLOAD); }

std::optional<Abi> abi_of(void* scope) {
  if (void* version = ::dlsym(scope, "PMPI_Abi_get_version")) {
    int major = -1, minor = -1;
    call(version, &major, &minor);
    if (major == 1) return constants_of(standard, scope);
    if (major > 1) return std::nullopt;
  }
  if (::dlsym(scope, "ompi_mpi_comm_world")) return constants_of(open_mpi, scope);
  // MPI_DUP_FN, which every member of MPICH's family exports by this name.
  if (::dlsym(scope, "MPIR_Dup_fn")) return constants_of(mpich, scope);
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
      name, [](void* address) { return !std::strstr(library_path(address), "/libhetstage_"); });
}

}  // namespace hetstage::mpi
