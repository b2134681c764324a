#include "pool/free_list.hpp"

#include "base/invariant.hpp"

namespace hetstage::pool {

std::optional<std::int64_t> FreeList::take(std::int64_t size, std::int64_t alignment) {
  constexpr int most_tries = 64;
  int tries = 0;
  for (auto range = by_size_.lower_bound({size, 0}); range != by_size_.end();
       range = ++tries < most_tries ? std::next(range)
                                    : by_size_.lower_bound({size + alignment - 1, 0})) {
    const auto [range_size, start] = *range;
    const auto offset = round_up(start, alignment);
    if (offset + size <= start + range_size && take_at(offset, size)) return offset;
  }
  return std::nullopt;
}

bool FreeList::take_at(std::int64_t offset, std::int64_t size) {
  const auto after = by_offset_.upper_bound(offset);
  if (after == by_offset_.begin()) return false;
  const auto [start, range_size] = *std::prev(after);
  if (size > range_size - (offset - start)) return false;
  remove(start, range_size);
  give(start, offset - start);
  give(offset + size, start + range_size - offset - size);
  return true;
}

void FreeList::give(std::int64_t offset, std::int64_t size) {
  if (size == 0) return;
  HETSTAGE_INVARIANT(size > 0 && is_taken(offset, size));
  if (const auto after = by_offset_.find(offset + size); after != by_offset_.end()) {
    size += after->second;
    remove(after->first, after->second);
  }
  if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
    if (--before; before->first + before->second == offset) {
      offset = before->first;
      size += before->second;
      remove(before->first, before->second);
    }
  }
  by_offset_.emplace(offset, size);
  by_size_.emplace(size, offset);
  HETSTAGE_INVARIANT(by_size_.size() == by_offset_.size());
}

bool FreeList::is_taken(std::int64_t offset, std::int64_t size) const {
  const auto after = by_offset_.lower_bound(offset + size);
  return after == by_offset_.begin() ||
         std::prev(after)->first + std::prev(after)->second <= offset;
}

std::map<std::int64_t, std::int64_t> FreeList::ranges_of_at_least(std::int64_t size) const {
  std::map<std::int64_t, std::int64_t> found;
  for (auto range = by_size_.lower_bound({size, 0}); range != by_size_.end(); ++range) {
    found.emplace(range->second, range->first);
  }
  return found;
}

void FreeList::remove(std::int64_t offset, std::int64_t size) {
  by_offset_.erase(offset);
  by_size_.erase({size, offset});
}

}  // namespace hetstage::pool
