#pragma once

#include <sys/mman.h>

#include <new>
#include <utility>

#include "storage/paging/basics.hpp"

namespace hetstage::paging {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14.

/// Zeroed, page-aligned memory that goes straight back to the system. Unless `flags` has
/// MAP_POPULATE, it costs nothing until it is touched.
class Pages {
 public:
  explicit Pages(std::size_t size_bytes, int flags = 0)
      : data_(::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, anonymous | flags, -1, 0)),
        size_bytes_(size_bytes) {
    if (data_ == MAP_FAILED) throw std::bad_alloc();
  }
  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_bytes_(other.size_bytes_) {}
  ~Pages() {
    if (data_) ::munmap(data_, size_bytes_);
  }

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  std::size_t size() const { return size_bytes_; }

  /// Atomically replaces the pages at `place` with these, and gives up their ownership.
  bool move_to(std::byte* place) {
    if (::mremap(data_, size_bytes_, size_bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, place) != place) {
      return false;
    }
    data_ = nullptr;
    return true;
  }

 private:
  void* data_;
  std::size_t size_bytes_;
};

}  // namespace hetstage::paging
