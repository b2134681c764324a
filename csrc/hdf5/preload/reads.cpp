// Preloaded under `exec` and in tasks, so that `tar`, `gzip` or `rsync` fail on a placeholder,
// and do not pack it as if it were the data.
//
// Programs that only test a file's format must go on working. So a `read` gives HDF5's signature,
// and the next one fails. hetstage's own code reads placeholders with `pread`.

#include <dlfcn.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

#include "placeholders.hpp"

extern "C" ssize_t __read(int, void*, size_t);

namespace {

using namespace hetstage::hdf5;

/// Not looked up in the first call: dlsym allocates, and allocators read files as they start.
auto* next_read = &__read;

[[gnu::constructor]] void look_up() {
  next_read = reinterpret_cast<decltype(next_read)>(::dlsym(RTLD_NEXT, "read"));
}

/// Whether these are the bytes from `offset` on of a placeholder that is open as `file`. If so, its
/// position goes back to the end of the signature.
bool take_back(int file, const void* bytes, ssize_t count, std::size_t offset) {
  const std::size_t known_bytes = placeholder_start_bytes - offset;
  if (count < static_cast<ssize_t>(known_bytes) ||
      std::memcmp(bytes, placeholder_start + offset, known_bytes) != 0) {
    return false;
  }
  return ::lseek(file, 0, SEEK_CUR) == count + static_cast<off_t>(offset) &&
         starts_like_placeholder(file) && ::lseek(file, signature_bytes, SEEK_SET) > 0;
}

/// `tar` asks for just the file's size, and would take a short read for its end.
bool is_size_of(int file, std::size_t size_bytes) {
  struct stat status;
  return ::fstat(file, &status) == 0 && status.st_size == static_cast<off_t>(size_bytes);
}

ssize_t refuse_read(int file) {
  std::fprintf(stderr,
               "hetstage: '%s' is in memory, and only HDF5 can read it. For files that are packed "
               "or sent elsewhere, use the mode `both`.\n",
               PathOf(file).text);
  errno = EPERM;
  return -1;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) ssize_t read(int file, void* to, size_t most) {
  const ssize_t count = next_read(file, to, most);
  if (take_back(file, to, count, 0)) {
    return is_size_of(file, most) ? refuse_read(file) : signature_bytes;
  }
  return take_back(file, to, count, signature_bytes) ? refuse_read(file) : count;
}
