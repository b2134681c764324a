#pragma once

#include <cstddef>

namespace hetstage::paging {

/// Owns the whole pages at which one map lies, whatever is mapped there. They start without access.
class Addresses {
 public:
  /// In a forked child, `at` takes over the addresses that `seal_all` has reserved.
  explicit Addresses(std::size_t size_bytes, std::byte* at = nullptr);
  Addresses(const Addresses&) = delete;
  ~Addresses();

  std::byte* data() const { return data_; }
  std::size_t size_bytes() const { return size_bytes_; }
  /// Atomically drops the pages' contents and all access to them.
  void seal() const;

  /// Safe in a signal handler.
  static bool contains(const void* address);
  /// A forked child inherits none of the maps' pages. This reserves their addresses, so that no
  /// other memory is placed there.
  static void seal_all();

 private:
  std::byte* data_;
  std::size_t size_bytes_;
  std::size_t slot_ = 0;
};

}  // namespace hetstage::paging
