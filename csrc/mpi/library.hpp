#pragma once

// The MPI that a program has loaded, whichever it is. hetstage links none.

#include <string>

#include "mpi/loaded.hpp"

/// Calls PMPI_name of the program's MPI, bypassing every library that interposes it.
#define PMPI(name, ...) ::hetstage::mpi::call(PMPI_ADDRESS(name), __VA_ARGS__)
#define PMPI_ADDRESS(name)                                                                   \
  [] {                                                                                       \
    static void* const address = ::hetstage::mpi::program_library().function("PMPI_" #name); \
    return address;                                                                          \
  }()

namespace hetstage::mpi {

class Library {
 public:
  /// The MPI that `scope`, a handle from `dlopen`, is or links. Throws if its ABI is not known.
  explicit Library(void* scope);

  const Abi& abi() const { return abi_; }
  /// Null if this MPI has no such function.
  void* find(const char* name) const;
  /// Ends the process if it has none.
  void* function(const char* name) const;
  /// MPI's message for one of its error codes.
  std::string error_text(int code) const;
  /// Throws OsError unless `code` is MPI_SUCCESS.
  void check(int code) const;

 private:
  std::string path() const;

  void* scope_;
  Abi abi_;
};

/// Of several MPIs in the process, the one that is initialized at the first call. Ends the process
/// if there is none, or if its ABI is not known.
const Library& program_library();
inline const Abi& abi() { return program_library().abi(); }
inline void check(int code) { program_library().check(code); }

/// A function of any other loaded library, such as MPI's Fortran binding. Ends the process if there
/// is none.
void* next_function(const char* name);

/// Writes a line to standard error.
void print_warning(const std::string& message);
/// Prints the message and exits with status 1, which makes the launcher end the job.
[[noreturn]] void die(const std::string& message);

}  // namespace hetstage::mpi
