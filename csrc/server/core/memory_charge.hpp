#pragma once

#include <cstdint>
#include <utility>

namespace hetstage::server {

/// A record's share in a sum of bytes, for as long as the record lasts. A copy has none.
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

  /// Always of the same sum.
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
