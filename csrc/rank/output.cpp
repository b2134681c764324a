// The C library would keep what is printed to a pipe until it has 4 KiB, and lose it in a crash.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

namespace hetstage::rank {
namespace {

/// Makes stdout line-buffered, as on a terminal, if it is the guard's pipe. Output that a script
/// redirects apart from stderr is data, and keeps its buffering.
__attribute__((constructor)) void flush_each_line() {
  struct stat output{}, errors{};
  if (::fstat(STDOUT_FILENO, &output) == 0 && ::fstat(STDERR_FILENO, &errors) == 0 &&
      S_ISFIFO(output.st_mode) && output.st_ino == errors.st_ino) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
  }
}

}  // namespace
}  // namespace hetstage::rank
