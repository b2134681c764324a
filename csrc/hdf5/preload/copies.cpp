// Preloaded into a workflow's tasks, to list the copies of placeholders that the kernel makes for
// them, as for `cp` and `shutil.copy`. When the run ends each gets its data or fails the run,
// whatever its folder.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

#include "next.hpp"
#include "placeholders.hpp"

namespace {

using namespace hetstage::hdf5;

/// Appends the copy's path and a null byte to the list.
void note_copy(int from, int to) {
  const char* list = std::getenv("HETSTAGE_HDF5_COPIES");
  const int error = errno;
  if (list && starts_like_placeholder(from)) {
    const PathOf copy(to);
    const int file = ::open(list, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ::write(file, copy.text, std::strlen(copy.text) + 1) < 0) std::perror(list);
    ::close(file);
  }
  errno = error;
}

[[gnu::constructor]] void look_up() { next<::ioctl>("ioctl"); }

ssize_t after_copy(ssize_t count, int from, int to) {
  if (count > 0) note_copy(from, to);
  return count;
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) ssize_t copy_file_range(int from, off64_t* from_offset,
                                                               int to, off64_t* to_offset,
                                                               size_t most, unsigned flags) {
  const auto copy = next<::copy_file_range>("copy_file_range");
  return after_copy(copy(from, from_offset, to, to_offset, most, flags), from, to);
}

__attribute__((visibility("default"))) ssize_t sendfile(int to, int from, off_t* offset,
                                                        size_t most) noexcept {
  return after_copy(next<::sendfile>("sendfile")(to, from, offset, most), from, to);
}

__attribute__((visibility("default"))) ssize_t sendfile64(int to, int from, off64_t* offset,
                                                          size_t most) noexcept {
  return after_copy(next<::sendfile64>("sendfile64")(to, from, offset, most), from, to);
}

__attribute__((visibility("default"))) int ioctl(int to, unsigned long request, ...) noexcept {
  std::va_list rest;
  va_start(rest, request);
  const long argument = va_arg(rest, long);
  va_end(rest);
  const int result = next<::ioctl>("ioctl")(to, request, argument);
  if (result == 0 && request == FICLONE) note_copy(static_cast<int>(argument), to);
  return result;
}
}
