#pragma once

// Whole reads and writes of open files.

#include <sys/stat.h>

#include <cstdint>
#include <cstring>

#include "base/descriptor.hpp"

namespace hetstage::hdf5 {

inline std::uint64_t size_of(int fd) {
  struct stat status;
  checked(::fstat(fd, &status), "fstat");
  return status.st_size;
}

/// What lies past the file's end reads as zeros.
inline void read_at(int fd, std::uint64_t offset, void* to, std::size_t size_bytes) {
  for (char* next = static_cast<char*>(to); size_bytes > 0;) {
    const auto done = ::pread(fd, next, size_bytes, offset);
    if (done < 0 && errno == EINTR) continue;
    if (checked(done, "pread") == 0) return void(std::memset(next, 0, size_bytes));
    next += done, offset += done, size_bytes -= done;
  }
}

inline void write_at(int fd, std::uint64_t offset, const void* from, std::size_t size_bytes) {
  for (const char* next = static_cast<const char*>(from); size_bytes > 0;) {
    const auto done = ::pwrite(fd, next, size_bytes, offset);
    if (done < 0 && errno == EINTR) continue;
    checked(done, "pwrite");
    next += done, offset += done, size_bytes -= done;
  }
}

}  // namespace hetstage::hdf5
