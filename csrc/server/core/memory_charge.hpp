#pragma once

#include <cstdint>
#include <utility>

namespace hetstage::server {

/// A record's share in a sum of bytes, for as long as the record lasts. A copy has none.
class Charge {
 public:
  Charge() = default;
  Charge(const Charge&) {}
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(const Charge&) { return *this; }
  Charge& operator=(Charge&& other) noexcept {
    std::swap(sum_, other.sum_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() {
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
