// Preloaded under `exec` and in tasks, so that `tar`, `gzip` or `sha256sum` fail on a placeholder,
// and do not take it for the data.
//
// Programs that only test a file's format must go on working, and netCDF asks for more than it
// needs. So a `read` or `fread` gives HDF5's signature, and the next one fails. hetstage's own code
// reads placeholders with `pread`.

#include <dlfcn.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "next.hpp"
#include "placeholders.hpp"

extern "C" {
ssize_t __read(int, void*, size_t);
size_t __fread_chk(void*, size_t, size_t, size_t, FILE*);
size_t __fread_unlocked_chk(void*, size_t, size_t, size_t, FILE*);
}

namespace {

using namespace hetstage::hdf5;

/// Not looked up in the first call: dlsym allocates, and allocators read files as they start.
auto* next_read = &__read;

[[gnu::constructor]] void look_up() {
  next_read = reinterpret_cast<decltype(next_read)>(::dlsym(RTLD_NEXT, "read"));
}

/// Whether a placeholder has such bytes from `offset` on.
bool looks_like_placeholder(const void* bytes, ssize_t count, std::size_t offset) {
  const std::size_t known_bytes = placeholder_start_bytes - offset;
  return count >= static_cast<ssize_t>(known_bytes) &&
         std::memcmp(bytes, placeholder_start + offset, known_bytes) == 0;
}

/// Whether these are the bytes from `offset` on of a placeholder that is open as `file`. If so, its
/// position goes back to the end of the signature.
bool take_back(int file, const void* bytes, ssize_t count, std::size_t offset) {
  return looks_like_placeholder(bytes, count, offset) &&
         ::lseek(file, 0, SEEK_CUR) == count + static_cast<off_t>(offset) &&
         starts_like_placeholder(file) && ::lseek(file, signature_bytes, SEEK_SET) > 0;
}

/// `tar` asks for just the file's size, and would take a short read for its end. CDO asks for the
/// same to test the format, but is linked with HDF5.
bool is_packing(int file, std::size_t wanted_bytes) {
  struct stat status;
  return ::fstat(file, &status) == 0 && status.st_size == static_cast<off_t>(wanted_bytes) &&
         !::dlsym(RTLD_DEFAULT, "H5open");
}

ssize_t refuse_read(int file) {
  std::fprintf(stderr,
               "hetstage: '%s' is in memory, and only HDF5 can read it. For files that are packed "
               "or sent elsewhere, use the mode `both`.\n",
               PathOf(file).text);
  // These would go on, and end with status 0. On this signal `zip` also removes its archive.
  constexpr const char* heedless[] = {"zip", "cksum"};
  for (const char* program : heedless) {
    if (std::strcmp(program_invocation_short_name, program) == 0) std::raise(SIGTERM);
  }
  errno = EPERM;
  return -1;
}

/// What an `fread` is to return that has read `count` items.
std::size_t after_fread(std::size_t count, const void* bytes, std::size_t item_bytes,
                        FILE* stream) {
  const auto is_from = [&](std::size_t offset) {
    return looks_like_placeholder(bytes, count * item_bytes, offset) &&
           std::ftell(stream) == static_cast<long>(offset + count * item_bytes) &&
           starts_like_placeholder(::fileno(stream)) &&
           std::fseek(stream, signature_bytes, SEEK_SET) == 0;
  };
  const bool is_first = is_from(0);
  if (is_first && item_bytes == 1) return signature_bytes;
  if (!is_first && !is_from(signature_bytes)) return count;
  stream->_flags |= _IO_ERR_SEEN;
  refuse_read(::fileno(stream));
  return 0;
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) ssize_t read(int file, void* to, size_t most) {
  const ssize_t count = next_read(file, to, most);
  if (take_back(file, to, count, 0)) {
    return is_packing(file, most) ? refuse_read(file) : signature_bytes;
  }
  return take_back(file, to, count, signature_bytes) ? refuse_read(file) : count;
}

__attribute__((visibility("default"))) size_t fread(void* to, size_t size, size_t most,
                                                    FILE* stream) {
  return after_fread(next<::fread>("fread")(to, size, most, stream), to, size, stream);
}

__attribute__((visibility("default"))) size_t fread_unlocked(void* to, size_t size, size_t most,
                                                             FILE* stream) {
  const auto take = next<::fread_unlocked>("fread_unlocked");
  return after_fread(take(to, size, most, stream), to, size, stream);
}

__attribute__((visibility("default"))) size_t __fread_chk(void* to, size_t room, size_t size,
                                                          size_t most, FILE* stream) {
  const auto take = next<::__fread_chk>("__fread_chk");
  return after_fread(take(to, room, size, most, stream), to, size, stream);
}

__attribute__((visibility("default"))) size_t __fread_unlocked_chk(void* to, size_t room,
                                                                   size_t size, size_t most,
                                                                   FILE* stream) {
  const auto take = next<::__fread_unlocked_chk>("__fread_unlocked_chk");
  return after_fread(take(to, room, size, most, stream), to, size, stream);
}
}
