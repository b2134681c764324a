#include "storage/paging/segments.hpp"

#include <ummap.h>

#include <algorithm>

namespace hetstage::paging {
namespace {

/// The newest segments go last under any policy. A loop over several streams needs one for each,
/// and `lifo` and `wiro` would otherwise have it fault on every element.
constexpr std::size_t max_young = 16;
constexpr std::size_t max_written_ahead = 8;

}  // namespace

Segments::Segments(std::size_t count, int policy)
    : count_(count), policy_(policy), table_(count * sizeof(Segment)) {}

Segments::Key Segments::key(std::size_t index) const {
  const Segment& segment = (*this)[index];
  const bool later = policy_ == UMMAP_PTYPE_WIRO  ? segment.state == State::dirty
                     : policy_ == UMMAP_PTYPE_LRU ? segment.state != State::hidden
                                                  : false;
  return {later, policy_ == UMMAP_PTYPE_LIFO ? -segment.stamp : segment.stamp, index};
}

void Segments::set_state(std::size_t index, State state, bool touched) {
  Segment& segment = (*this)[index];
  order_.erase(key(index));
  if (segment.state == State::absent || (touched && policy_ == UMMAP_PTYPE_LRU)) {
    segment.stamp = ++now_;
  }
  dirty_ += (state == State::dirty) - (segment.state == State::dirty);
  hidden_ += (state == State::hidden) - (segment.state == State::hidden);
  segment.state = state;
  if (state != State::absent) order_.insert(key(index));
}

std::vector<std::size_t> Segments::resident(std::size_t first, std::size_t end) const {
  std::vector<std::size_t> found;
  if (end - first < order_.size()) {
    for (auto index = first; index < end; ++index) {
      if ((*this)[index].state != State::absent) found.push_back(index);
    }
    return found;
  }
  for (const auto& [later, rank, index] : order_) {
    if (index >= first && index < end) found.push_back(index);
  }
  std::ranges::sort(found);
  return found;
}

bool Segments::is_free(std::size_t index, const InUse& held) const {
  const Segment& segment = (*this)[index];
  return !segment.busy && segment.pins == 0 && !held(index);
}

std::optional<std::size_t> Segments::victim(const InUse& held, bool only_clean) const {
  if (only_clean && dirty_ == order_.size()) return std::nullopt;
  const std::int64_t young = std::min(max_young, order_.size() / 2);
  std::optional<std::size_t> oldest;
  for (const auto& [later, rank, index] : order_) {
    const Segment& segment = (*this)[index];
    if ((only_clean && segment.state == State::dirty) || !is_free(index, held)) continue;
    if (segment.stamp <= now_ - young) return index;
    if (!oldest || segment.stamp < (*this)[*oldest].stamp) oldest = index;
  }
  return oldest;
}

std::optional<std::size_t> Segments::next_to_prepare(const InUse& held) const {
  const bool lru = policy_ == UMMAP_PTYPE_LRU;
  const std::size_t quarter = order_.size() / 4;
  if (lru ? hidden_ >= quarter : policy_ != UMMAP_PTYPE_FIFO) return std::nullopt;
  std::size_t left = lru ? order_.size() : std::min(max_written_ahead, quarter);
  for (auto at = order_.lower_bound({lru, 0, 0}); at != order_.end() && left > 0; ++at, --left) {
    const std::size_t index = std::get<2>(*at);
    if ((lru || (*this)[index].state == State::dirty) && is_free(index, held)) return index;
  }
  return std::nullopt;
}

}  // namespace hetstage::paging
