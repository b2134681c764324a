#pragma once

// What a guard finds on its host, and what it clears away there.

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace hetstage::guard {

struct Pipe {
  Pipe();
  Descriptor reading, writing;
};

/// One read, which takes all that a pipe holds. Empty at the end, or after an error.
std::string read_some(int fd);
std::string read_file(const std::string& path);

std::string host_name();
/// Those that this process may run on; 0 if unknown.
int cpu_count();
/// Of this process, at any depth.
std::vector<pid_t> descendants();

/// Removes, at its end, what an MPI job leaves unless it reaches MPI_Finalize.
class Cleanup {
 public:
  Cleanup();
  Cleanup(const Cleanup&) = delete;
  ~Cleanup();

  /// A private folder in TMPDIR, which is removed too.
  const std::string& scratch();

 private:
  std::set<std::string> older_segments_;
  std::string scratch_;
};

}  // namespace hetstage::guard
