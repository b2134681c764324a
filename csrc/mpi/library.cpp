#include "mpi/library.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#include "base/os_error.hpp"

namespace hetstage::mpi {

Library::Library(void* scope) : scope_(scope) {
  const std::optional<Abi> found = abi_of(scope);
  if (!found) {
    fail(ENOTSUP, path(), " is an MPI that hetstage does not know. Use MPICH, Open MPI or one ",
         "that derives from them, or upgrade hetstage.");
  }
  abi_ = *found;
}

std::string Library::path() const { return library_path(find("PMPI_Initialized")); }

void* Library::find(const char* name) const { return ::dlsym(scope_, name); }

void* Library::function(const char* name) const {
  if (void* address = find(name)) return address;
  die(text(path(), " has no ", name, ". Use an MPI of version 3 or later."));
}

std::string Library::error_text(int code) const {
  char message[1024] = "";
  int length = 0;
  call(function("PMPI_Error_string"), code, message, &length);
  return message;
}

void Library::check(int code) const {
  if (code) fail(EIO, "MPI failed: ", error_text(code));
}

const Library& program_library() try {
  static const Library found([] {
    void* chosen = find_definition("PMPI_Initialized", [](void* candidate) {
      int is_initialized = 0;
      call(candidate, &is_initialized);
      return is_initialized != 0;
    });
    if (!chosen) chosen = foreign_definition("PMPI_Initialized");
    if (!chosen) die("no shared MPI library is loaded. Link the program to one.");
    return library_at(chosen);
  }());
  return found;
} catch (const OsError& error) {
  die(error.what());
}

void* next_function(const char* name) {
  if (void* address = foreign_definition(name)) return address;
  die(text("no shared library has ", name, ". Link the program to MPI's shared libraries."));
}

void print_warning(const std::string& message) {
  std::fputs(("hetstage: " + message + "\n").c_str(), stderr);
}

void die(const std::string& message) {
  print_warning(message);
  std::fflush(nullptr);
  ::_exit(1);
}

}  // namespace hetstage::mpi
