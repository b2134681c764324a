#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace hetstage::paging {

/// A file of shared memory through which a user's processes on a host work together. It starts as
/// zeros. Its record locks are the process': the kernel drops them at its death, and no forked
/// child inherits them.
class SharedFile {
 public:
  /// Opens or creates it, and returns with the byte `join_lock` locked, under which members join
  /// and leave. Only `reserved_bytes` may be touched at first.
  SharedFile(std::string path, std::size_t size_bytes, std::size_t reserved_bytes,
             std::size_t join_lock);
  SharedFile(const SharedFile&) = delete;
  ~SharedFile();

  void* data() const { return data_; }
  void reserve(std::size_t size_bytes) const;

  void lock(std::size_t byte) const;
  bool try_lock(std::size_t byte) const;
  void unlock(std::size_t byte, std::size_t count = 1) const;
  /// Whether another process has a lock on any of these bytes.
  bool is_locked(std::size_t byte, std::size_t count = 1) const;

  /// For the last member to call, under the join lock.
  void remove() const;
  /// Drops all locks. The memory stays.
  void close() { file_ = {}; }
  bool is_open() const { return bool(file_); }

 private:
  void check(bool fine, int code) const;
  bool has_name() const;

  std::string path_;
  Descriptor file_;
  std::size_t size_bytes_;
  void* data_;
};

}  // namespace hetstage::paging
