#include "route/watermark.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <climits>

namespace hetstage::route {
namespace {

static_assert(std::atomic<std::int64_t>::is_always_lock_free);

void futex(std::atomic<std::int64_t>& bits, int operation, std::uint32_t value,
           const timespec* timeout) {
  auto* low_half =
      reinterpret_cast<std::uint32_t*>(&bits) + (std::endian::native == std::endian::big);
  ::syscall(SYS_futex, low_half, operation, value, timeout, nullptr, 0);
}

}  // namespace

std::int64_t Watermark::freeze() {
  const Sample last{bits_.fetch_or(frozen, std::memory_order_acq_rel)};
  if (last.bits & has_sleepers) wake();
  return last.value();
}

void Watermark::sleep(Sample seen, std::chrono::nanoseconds timeout) {
  const auto marked = bits_.fetch_or(has_sleepers) | has_sleepers;
  if ((marked ^ seen.bits) & ~awaited) return;
  const timespec limit{timeout.count() / 1'000'000'000, timeout.count() % 1'000'000'000};
  futex(bits_, FUTEX_WAIT, static_cast<std::uint32_t>(marked), &limit);
}

void Watermark::wake() { futex(bits_, FUTEX_WAKE, INT_MAX, nullptr); }

}  // namespace hetstage::route
