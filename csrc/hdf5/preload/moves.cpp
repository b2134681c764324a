// Preloaded wherever the connector is on. A move to another file system is a copy and a removal,
// and of a placeholder it would copy no data and free it all. So that rename fails for good, which
// stops `mv`. Python's shutil.move goes on whatever the error, and so its removal fails too.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace {

/// As in wire/placeholder.hpp, which needs the C++ runtime.
constexpr char placeholder_start[] = "\x89HDF\r\n\x1a\nhetstage-placeholder ";

/// The placeholder that this thread has last failed to move.
[[gnu::tls_model("initial-exec")]] thread_local struct {
  dev_t device;
  ino_t inode;
} unmoved;

/// Looked up once, as signal handlers remove files.
template <auto& function>
auto next(const char* name) {
  static void* found = nullptr;
  if (!found) found = ::dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(&function)>(found);
}

[[gnu::constructor]] void look_up() {
  next<::unlink>("unlink");
  next<::unlinkat>("unlinkat");
  next<::rename>("rename");
}

/// Passes on the result of a rename.
int check_move(int result, int folder, const char* path) {
  if (result == 0 || errno != EXDEV) return result;
  const int file = ::openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  char start[sizeof placeholder_start] = {};
  struct stat status;
  const bool is_placeholder = file >= 0 && ::fstat(file, &status) == 0 &&
                              ::pread(file, start, sizeof start - 1, 0) > 0 &&
                              !std::strcmp(start, placeholder_start);
  if (file >= 0) ::close(file);
  if (is_placeholder) {
    unmoved = {status.st_dev, status.st_ino};
    std::fprintf(stderr,
                 "hetstage: '%s' is in memory, and cannot be moved to another file system. Write "
                 "it there, or use the mode `both`.\n",
                 path);
  }
  errno = is_placeholder ? EPERM : EXDEV;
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
  return check_move(next<::rename>("rename")(from, to), AT_FDCWD, from);
}

__attribute__((visibility("default"))) int renameat(int from_folder, const char* from,
                                                    int to_folder, const char* to) noexcept {
  return check_move(next<::renameat>("renameat")(from_folder, from, to_folder, to), from_folder,
                    from);
}

__attribute__((visibility("default"))) int renameat2(int from_folder, const char* from,
                                                     int to_folder, const char* to,
                                                     unsigned flags) noexcept {
  return check_move(next<::renameat2>("renameat2")(from_folder, from, to_folder, to, flags),
                    from_folder, from);
}

__attribute__((visibility("default"))) int unlink(const char* path) noexcept {
  return refuses_removal(AT_FDCWD, path) ? -1 : next<::unlink>("unlink")(path);
}

__attribute__((visibility("default"))) int unlinkat(int folder, const char* path,
                                                    int flags) noexcept {
  return refuses_removal(folder, path) ? -1 : next<::unlinkat>("unlinkat")(folder, path, flags);
}
}
