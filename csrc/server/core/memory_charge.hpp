#pragma once

#include <cstdint>
#include <utility>

namespace hetstage::server {

/// Adds a record's size to a total for as long as the record lives. A copy adds nothing.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  MemoryCharge(const MemoryCharge&) {}
  MemoryCharge(MemoryCharge&& other) noexcept { *this = std::move(other); }
  MemoryCharge& operator=(const MemoryCharge&) { return *this; }
  MemoryCharge& operator=(MemoryCharge&& other) noexcept {
    std::swap(sum_, other.sum_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryCharge() {
    if (sum_) *sum_ -= bytes_;
  }

  /// `sum` must be the same in every call.
  void set(std::int64_t& sum, std::int64_t bytes) {
    sum_ = &sum;
    sum += bytes - std::exchange(bytes_, bytes);
  }
  std::int64_t bytes() const { return bytes_; }

 private:
  std::int64_t* sum_ = nullptr;
  std::int64_t bytes_ = 0;
};

}  // namespace hetstage::server
