#include "device/pinned_segment.hpp"

#include <utility>

#include "kernels/axes.hpp"

namespace hetstage::device {

PinnedSegment::~PinnedSegment() {
  if (::getpid() == process_) unpin_all();  // A forked child must not call the driver.
}

bool PinnedSegment::pin(std::int64_t begin, std::int64_t end, const Context& context) {
  // The lease keeps these chunks from being discarded, so any discard of them is counted later.
  const auto discards = pool::discard_count(fd_);
  if (std::exchange(discards_, discards) != discards) unpin_all();

  begin -= begin % pool::chunk_bytes;
  end = kernels::round_up(end, pool::chunk_bytes);
  while (begin < end) {
    auto next = pins_.upper_bound(begin);
    if (next == pins_.end() || next->second.begin > begin) {
      const auto gap_end = next == pins_.end() ? end : std::min(end, next->second.begin);
      mapping_.populate(begin, gap_end - begin);
      if (!device::pin(data() + begin, gap_end - begin)) return false;
      next = pins_.emplace(gap_end, Pin{begin, context}).first;
    }
    if (!is_pinned(data() + begin)) {  // As after a reset of the device.
      unpin_all();
      return false;
    }
    begin = next->first;
  }
  return true;
}

std::int64_t PinnedSegment::pinned_bytes_from(const std::byte* address) const {
  const std::int64_t offset = address - data();
  return pins_.upper_bound(offset)->first - offset;
}

void PinnedSegment::unpin_all() {
  for (const auto& [end, pin] : pins_) unpin(pin.context, data() + pin.begin);
  pins_.clear();
}

}  // namespace hetstage::device
