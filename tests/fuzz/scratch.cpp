#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "rig.hpp"

namespace hetstage::fuzz {

namespace fs = std::filesystem;

void require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << "it should hold that " << what << std::endl;
  std::abort();
}

const fs::path& scratch() {
  static const struct Folder {
    Folder() { fs::create_directory(path); }
    ~Folder() { fs::remove_all(path); }
    fs::path path = text("/dev/shm/hetstage-fuzz-", ::getpid());
  } folder;
  return folder.path;
}

std::string read_file(const fs::path& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path).read(bytes.data(), bytes.size());
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) { std::ofstream(path) << bytes; }

// The linker sends the engine's calls of `open` here.
extern "C" int __wrap_open(const char* path, int flags, mode_t mode) {
  const std::string normal = fs::path(path).lexically_normal();
  if (normal == scratch() || normal.starts_with(scratch().string() + '/')) {
    return ::openat(AT_FDCWD, path, flags, mode);
  }
  errno = EACCES;
  return -1;
}

// Setting megabytes aside would take longer than all else. The few pages in use come when touched.
extern "C" int __wrap_posix_fallocate(int, off_t, off_t) { return 0; }
extern "C" int __wrap_madvise(void*, std::size_t, int) { return 0; }

}  // namespace hetstage::fuzz
