// Preloaded under `exec` and in tasks, to see a program's renames.
//
// A task reports them. Its host's server would notice too, but perhaps only after another has told
// of the task's end, and a persistent service may be down.
//
// A move to another file system is a copy and a removal, and a placeholder's copy has no data. So
// that rename fails with EPERM, which stops `mv`. Python's shutil.move goes on whatever the error,
// and so its removal fails too.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "connector_call.hpp"
#include "next.hpp"
#include "placeholders.hpp"

namespace {

using namespace hetstage::hdf5;

/// The placeholder that this thread has last failed to move.
[[gnu::tls_model("initial-exec")]] thread_local struct {
  dev_t device;
  ino_t inode;
} unmoved;

/// Signal handlers remove files.
[[gnu::constructor]] void look_up() {
  next<::unlink>("unlink");
  next<::unlinkat>("unlinkat");
  next<::rename>("rename");
}

bool starts_like_placeholder(int folder, const char* path, std::size_t size_bytes) {
  const int file = ::openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (file < 0) return false;
  ::fcntl(file, F_SETFL, O_NOATIME);
  const bool is_alike = hetstage::hdf5::starts_like_placeholder(file, size_bytes);
  ::close(file);
  return is_alike;
}

void report_rename(int from_folder, const char* from, int to_folder, const char* to) {
  constexpr char variable[] = "HETSTAGE_HDF5_LIBRARY";
  struct stat status;
  if (!std::getenv(variable) || ::fstatat(to_folder, to, &status, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (S_ISDIR(status.st_mode) ||
      (S_ISREG(status.st_mode) && starts_like_placeholder(to_folder, to, signature_bytes))) {
    call_connector(variable, "hetstage_report_rename", from_folder, from, to_folder, to);
  }
}

/// The error for a rename that has failed with EXDEV.
int cross_device_error(int folder, const char* path) {
  struct stat status;
  if (!starts_like_placeholder(folder, path, placeholder_start_bytes) ||
      ::fstatat(folder, path, &status, 0) != 0) {
    return EXDEV;
  }
  unmoved = {status.st_dev, status.st_ino};
  std::fprintf(stderr,
               "hetstage: '%s' is in memory, and cannot be moved to another file system. Write "
               "it there, or use the mode `both`.\n",
               path);
  return EPERM;
}

int after_rename(int result, int from_folder, const char* from, int to_folder, const char* to) {
  if (result == 0) {
    report_rename(from_folder, from, to_folder, to);
  } else if (errno == EXDEV) {
    errno = cross_device_error(from_folder, from);
  }
  return result;
}

bool refuses_removal(int folder, const char* path) {
  if (unmoved.inode == 0) return false;
  struct stat status;
  const bool is_it = ::fstatat(folder, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                     status.st_dev == unmoved.device && status.st_ino == unmoved.inode;
  unmoved = {};
  if (is_it) errno = EPERM;
  return is_it;
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) int rename(const char* from, const char* to) noexcept {
  return after_rename(next<::rename>("rename")(from, to), AT_FDCWD, from, AT_FDCWD, to);
}

__attribute__((visibility("default"))) int renameat(int from_folder, const char* from,
                                                    int to_folder, const char* to) noexcept {
  return after_rename(next<::renameat>("renameat")(from_folder, from, to_folder, to), from_folder,
                      from, to_folder, to);
}

__attribute__((visibility("default"))) int renameat2(int from_folder, const char* from,
                                                     int to_folder, const char* to,
                                                     unsigned flags) noexcept {
  return after_rename(next<::renameat2>("renameat2")(from_folder, from, to_folder, to, flags),
                      from_folder, from, to_folder, to);
}

__attribute__((visibility("default"))) int unlink(const char* path) noexcept {
  return refuses_removal(AT_FDCWD, path) ? -1 : next<::unlink>("unlink")(path);
}

__attribute__((visibility("default"))) int unlinkat(int folder, const char* path,
                                                    int flags) noexcept {
  return refuses_removal(folder, path) ? -1 : next<::unlinkat>("unlinkat")(folder, path, flags);
}
}
