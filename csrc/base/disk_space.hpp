#pragma once

#include <fcntl.h>

#include <cerrno>

namespace hetstage {

/// Claims the blocks of a range of a file, so that no store into a mapping of it raises SIGBUS for
/// lack of room. Returns 0 or an errno value.
inline int reserve_blocks(int fd, off_t offset, off_t size_bytes) {
  int error = EINTR;
  while (error == EINTR) error = ::posix_fallocate(fd, offset, size_bytes);
  return error;
}

}  // namespace hetstage
