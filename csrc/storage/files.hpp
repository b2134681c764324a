#pragma once

// What the storage libraries ask of a file before the kernel maps it.

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <span>
#include <vector>

namespace hetstage::storage {

/// Whether other hosts may have the file open too, each with a page cache of its own.
inline bool is_on_network(int fd) {
  constexpr std::uint32_t kinds[] = {
      0x00006969,  // NFS
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB 2
      0x01021997,  // 9P
      0x5346414f,  // AFS
      0x00c36400,  // Ceph
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0xaad7aaea,  // PanFS
      0x20030528,  // OrangeFS
      0x01161970,  // GFS2
      0x7461636f,  // OCFS2
      0x65735546,  // FUSE, behind which may be any of them
  };
  struct statfs system{};
  return !::fstatfs(fd, &system) &&
         std::ranges::count(kinds, static_cast<std::uint32_t>(system.f_type)) > 0;
}

inline struct flock range_lock(short type, std::size_t offset, std::size_t size) {
  struct flock range{};
  range.l_type = type;
  range.l_start = offset;
  range.l_len = size;
  return range;
}

/// A record lock, by one of the F_SETLK commands. Returns 0 or an errno value.
inline int set_lock(int fd, int command, short type, std::size_t offset, std::size_t size) {
  struct flock range = range_lock(type, offset, size);
  return TEMP_FAILURE_RETRY(::fcntl(fd, command, &range)) ? errno : 0;
}

/// Whether another has a record lock on any of these bytes, by one of the F_GETLK commands.
inline bool is_locked(int fd, int command, std::size_t offset, std::size_t size) {
  struct flock range = range_lock(F_WRLCK, offset, size);
  return !::fcntl(fd, command, &range) && range.l_type != F_UNLCK;
}

/// Repeats `pread` or `pwrite` until all bytes have moved. Returns 0 or an errno value, which is
/// ENODATA at the end of the file.
template <class Call, class Byte>
int transfer_all(Call call, int fd, std::span<Byte> bytes, off_t offset) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(call(fd, bytes.data(), bytes.size(), offset));
    if (count <= 0) return count < 0 ? errno : ENODATA;
    bytes = bytes.subspan(count);
    offset += count;
  }
  return 0;
}

/// False if they cannot be read. Holes are skipped, which moves the descriptor's position.
inline bool has_only_zeros(int fd, std::size_t start, std::size_t end) {
  std::vector<char> bytes(1 << 16);
  while (start < end) {
    const off_t data = ::lseek(fd, start, SEEK_DATA);
    if (data < 0) return errno == ENXIO;
    if (start = data; start >= end) break;
    const ssize_t count = ::pread(fd, bytes.data(), std::min(bytes.size(), end - start), start);
    if (count <= 0 || std::count(bytes.begin(), bytes.begin() + count, 0) < count) return !count;
    start += count;
  }
  return true;
}

}  // namespace hetstage::storage
