#pragma once

// Writing files so that a crash or a full disk leaves them whole. Unless stated otherwise, failures
// throw std::system_error with the path.

#include <fcntl.h>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace hetstage {

/// `mode` is for a file that O_CREAT makes. Adds O_CLOEXEC.
Descriptor open_file(const std::filesystem::path& path, int flags, mode_t mode = 0600);

/// Continues after short and interrupted writes. `path` is for the error message.
void write_all(const Descriptor& file, std::string_view bytes, const std::filesystem::path& path);

/// Makes the folder's entries durable. Does nothing if it is unreadable, or on a file system that
/// cannot sync folders.
void sync_folder(const std::filesystem::path& folder);

struct ReplaceOptions {
  mode_t mode = 0666;
  /// Names the temporary file. Processes that may replace one path at once each need their own.
  std::string suffix = ".new";
  bool sync = true;  ///< Without it, the replacement is atomic but may not survive a power cut.
};

/// Writes `parts` to a temporary file, syncs it, renames it to `path`, and syncs the folder. A
/// reader sees the old contents or the new. After a failure no temporary file is left.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts,
                  const ReplaceOptions& options = {});

/// Allocates the blocks of a range of a file, so that no store into a mapping of it raises SIGBUS
/// for lack of room. Returns 0 or an errno value.
inline int reserve_blocks(int fd, off_t offset, off_t size_bytes) {
  int error = EINTR;
  while (error == EINTR) error = ::posix_fallocate(fd, offset, size_bytes);
  return error;
}

}  // namespace hetstage
