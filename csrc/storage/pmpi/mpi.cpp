#include "storage/pmpi/mpi.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <numeric>

#include "storage/mapping/extent.hpp"

namespace hetstage::pmpi {
namespace {

/// Each loaded object's definition of `name`, as Python keeps its libraries out of the global
/// scope.
std::vector<void*> definitions(const char* name) {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) {
        static_cast<std::vector<std::string>*>(found)->push_back(object->dlpi_name);
        return 0;
      },
      &paths);
  std::vector<void*> found;
  for (const std::string& path : paths) {
    if (void* object = path.empty() ? nullptr : ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      if (void* address = ::dlsym(object, name)) found.push_back(address);
      ::dlclose(object);
    }
  }
  return found;
}

struct Library {
  std::string path;
  void* object;
};

/// Of several, the one that is initialized.
const Library& library() {
  static const Library* const found = [] {
    const std::vector<void*> candidates = definitions("PMPI_Initialized");
    if (candidates.empty()) die("no shared MPI library is loaded. Link the program to one.");
    void* chosen = candidates.front();
    for (void* candidate : candidates) {
      int is_initialized = 0;
      call(candidate, &is_initialized);
      if (is_initialized) chosen = candidate;
    }
    return new Library{home_of(chosen), library_at(chosen)};
  }();
  return *found;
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

std::string home_of(void* address) {
  Dl_info about{};
  return ::dladdr(address, &about) ? about.dli_fname : "";
}

void* library_at(void* address) {
  return ::dlopen(home_of(address).c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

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

const Abi& abi() {
  static const std::optional<Abi> found = abi_of(library().object);
  if (!found) {
    die(library().path + " is an MPI that hetstage does not know. Use MPICH, Open MPI or one " +
        "that derives from them, or upgrade hetstage.");
  }
  return *found;
}

void* optional_function(const char* name) { return ::dlsym(library().object, name); }

void* function(const char* name) {
  void* address = optional_function(name);
  if (!address) die(text(library().path, " has no ", name, ". Use an MPI of version 3 or later."));
  return address;
}

void* next_function(const char* name) {
  for (void* address : definitions(name)) {
    if (home_of(address).find("/libhetstage_") == std::string::npos) return address;
  }
  die(text("no shared library has ", name, ". Link the program to MPI's shared libraries."));
}

void complain(const std::string& message) {
  std::fputs(("hetstage: " + message + "\n").c_str(), stderr);
}

void die(const std::string& message) {
  complain(message);
  std::fflush(nullptr);
  ::_exit(1);
}

std::string error_text(int code) {
  char words[1024] = "";
  int length = 0;
  PMPI(Error_string, code, words, &length);
  return words;
}

void check(int code) {
  if (code) mapping::fail(EIO, "MPI failed: ", error_text(code));
}

int rank(Handle comm) {
  int value = 0;
  check(PMPI(Comm_rank, comm, &value));
  return value;
}

int size(Handle comm) {
  int value = 0;
  check(PMPI(Comm_size, comm, &value));
  return value;
}

std::vector<std::string> gather(Handle comm, const std::string& mine) {
  const int length = mine.size();
  const std::vector<int> lengths = gather(comm, length);
  std::vector<int> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  std::string joined(starts.back() + lengths.back(), '\0');
  if (!joined.empty()) {
    check(PMPI(Allgatherv, mine.data(), length, abi().byte, joined.data(), lengths.data(),
               starts.data(), abi().byte, comm));
  }
  std::vector<std::string> all;
  for (std::size_t r = 0; r < starts.size(); ++r)
    all.push_back(joined.substr(starts[r], lengths[r]));
  return all;
}

}  // namespace hetstage::pmpi
