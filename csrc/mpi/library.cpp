#include "mpi/library.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <numeric>

#include "storage/extent.hpp"

namespace hetstage::mpi {
namespace {

struct Library {
  std::string path;
  void* object;
};

/// Of several, the one that is initialized.
const Library& library() {
  static const Library* const found = [] {
    void* chosen = find_definition("PMPI_Initialized", [](void* candidate) {
      int is_initialized = 0;
      call(candidate, &is_initialized);
      return is_initialized != 0;
    });
    if (!chosen) chosen = foreign_definition("PMPI_Initialized");
    if (!chosen) die("no shared MPI library is loaded. Link the program to one.");
    return new Library{home_of(chosen), library_at(chosen)};
  }();
  return *found;
}

}  // namespace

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
  if (void* address = foreign_definition(name)) return address;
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
  if (code) storage::fail(EIO, "MPI failed: ", error_text(code));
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

}  // namespace hetstage::mpi
