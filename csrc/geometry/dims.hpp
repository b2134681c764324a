#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace hetstage {

inline constexpr std::size_t max_dims = 16;

/// The bound on every coordinate, element count and size in bytes. Sums of a few cannot overflow.
inline constexpr std::int64_t max_extent = std::int64_t{1} << 60;

/// One integer an axis: a shape, a position or strides. A server holds a dozen for each block, so
/// they are small, and allocate only past four axes. A move is a copy.
class Dims {
 public:
  using value_type = std::int64_t;

  Dims() = default;
  explicit Dims(std::size_t size, std::int64_t value = 0) {
    while (size_ < size) push_back(value);
  }
  Dims(std::initializer_list<std::int64_t> values) {
    for (const auto value : values) push_back(value);
  }
  // Left to itself, the compiler calls these in large units, at a cost to every message.
  [[gnu::always_inline]] Dims(const Dims& other) noexcept : size_(other.size_), near_(other.near_) {
    if (other.is_far()) [[unlikely]]
      copy_far(other);
  }
  [[gnu::always_inline]] Dims& operator=(const Dims& other) noexcept {
    size_ = other.size_;
    near_ = other.near_;
    if (is_far() || other.is_far()) [[unlikely]]
      copy_far(other);
    return *this;
  }
  [[gnu::always_inline]] ~Dims() {
    if (is_far()) [[unlikely]]
      delete[] values_;
  }

  /// Throws std::invalid_argument past `max_dims`.
  void push_back(std::int64_t value) {
    if (size_ >= near_.size()) [[unlikely]]
      grow();
    values_[size_++] = value;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t* begin() { return values_; }
  std::int64_t* end() { return begin() + size_; }
  const std::int64_t* begin() const { return values_; }
  const std::int64_t* end() const { return begin() + size_; }

  bool operator==(const Dims& other) const { return std::ranges::equal(*this, other); }

 private:
  bool is_far() const { return values_ != near_.data(); }
  void grow();
  void copy_far(const Dims& other);

  std::uint32_t size_ = 0;
  std::array<std::int64_t, 4> near_{};
  std::int64_t* values_ = near_.data();  ///< Or `max_dims` values on the heap.
};

/// The number of elements in an array of this shape; 1 for no dimensions.
std::int64_t product(const Dims& shape);

/// Whether no extent is negative and an array of this shape stays within `max_extent`.
bool fits(const Dims& shape, std::int64_t element_bytes = 1);

/// The offset of `position` under `strides`.
std::int64_t dot(const Dims& position, const Dims& strides);

/// As Python prints a tuple: "(3, 5)".
std::string to_string(const Dims& dims);

}  // namespace hetstage
