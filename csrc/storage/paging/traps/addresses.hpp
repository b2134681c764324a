#pragma once

#include <cstddef>

namespace hetstage::paging {

/// Owns the whole pages at which one map lies, whatever is mapped there. They start without access.
class Addresses {
 public:
  /// `at`: ones that `seal_all` has left.
  explicit Addresses(std::size_t size_bytes, std::byte* at = nullptr);
  Addresses(const Addresses&) = delete;
  ~Addresses();

  std::byte* data() const { return data_; }
  std::size_t size_bytes() const { return size_bytes_; }
  /// In one step for all threads, takes away their contents and all access.
  void seal() const;

  /// Safe in a signal handler.
  static bool contains(const void* address);
  /// In the child of a fork, where they have holes: keeps other memory from moving into those.
  static void seal_all();

 private:
  std::byte* data_;
  std::size_t size_bytes_;
  std::size_t slot_ = 0;
};

}  // namespace hetstage::paging
