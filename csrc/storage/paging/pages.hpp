#pragma once

#include <sys/mman.h>

#include <new>
#include <utility>

#include "storage/paging/basics.hpp"

namespace hetstage::paging {

/// Zeroed, page-aligned memory that costs nothing until it is touched, and goes straight back to
/// the system.
class Pages {
 public:
  explicit Pages(std::size_t size_bytes)
      : data_(::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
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

 private:
  void* data_;
  std::size_t size_bytes_;
};

}  // namespace hetstage::paging
