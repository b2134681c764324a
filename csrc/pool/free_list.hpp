#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace hetstage::pool {

/// The free ranges of one segment. It takes from the low end of the smallest range that fits, so
/// space that has been used, and is warm, goes before the untouched tail.
class FreeList {
 public:
  explicit FreeList(std::int64_t size) { give(0, size); }

  /// The offset of `size` > 0 bytes, a multiple of `alignment`; none if no range holds them.
  /// Once many ranges have proved too short for their alignment, only those count that cannot be.
  std::optional<std::int64_t> take(std::int64_t size, std::int64_t alignment);
  /// Takes just this range. False if some of it is not free.
  bool take_at(std::int64_t offset, std::int64_t size);
  void give(std::int64_t offset, std::int64_t size);

  /// Sizes by offset. No two ranges touch.
  const std::map<std::int64_t, std::int64_t>& ranges() const { return by_offset_; }
  std::map<std::int64_t, std::int64_t> ranges_of_at_least(std::int64_t size) const;

 private:
  /// Whether none of the range is free.
  bool is_taken(std::int64_t offset, std::int64_t size) const;
  void remove(std::int64_t offset, std::int64_t size);

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;  ///< Size and offset.
};

inline std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace hetstage::pool
