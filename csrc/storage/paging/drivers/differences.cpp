#include "storage/paging/drivers/differences.hpp"

#include <cstring>

#include "storage/paging/pages.hpp"

namespace hetstage::paging {
namespace {

/// Up to this many runs get a write each.
constexpr std::size_t max_runs = 256;

/// From `at`, steps over pieces of `step` bytes for as long as they are all equal, or all differ.
/// A `step` that is a constant makes each comparison a single instruction.
std::size_t skip(const Differences::Segment& segment, std::size_t at, auto step, bool equal) {
  while (at + step <= segment.range.size &&
         (std::memcmp(segment.original + at, segment.now + at, step) == 0) == equal) {
    at += step;
  }
  return at;
}

template <std::size_t bytes>
constexpr std::integral_constant<std::size_t, bytes> fixed;

/// The first run of changed elements from `at` on, counted from the segment's start, or an empty
/// range. The segment's first and last element may be cut.
Range next_run(const Differences::Segment& segment, std::size_t at, std::size_t element_bytes) {
  const std::size_t first = skip(segment, skip(segment, at, fixed<8>, true), fixed<1>, true);
  if (first == segment.range.size) return {};
  const std::size_t into_element = (segment.range.start + first) % element_bytes;
  const std::size_t start = first - std::min(first, into_element);
  const std::size_t next = std::min(first + element_bytes - into_element, segment.range.size);
  const std::size_t end = element_bytes == 8   ? skip(segment, next, fixed<8>, false)
                          : element_bytes == 4 ? skip(segment, next, fixed<4>, false)
                          : element_bytes == 2 ? skip(segment, next, fixed<2>, false)
                          : element_bytes == 1 ? skip(segment, next, fixed<1>, false)
                                               : skip(segment, next, element_bytes, false);
  return {start, end - start};
}

}  // namespace

void Differences::for_each_run(const std::function<void(Range, const std::byte*)>& visit) const {
  Range pending;
  const std::byte* pending_data = nullptr;
  for (const Segment& segment : segments) {
    for (Range run; (run = next_run(segment, run.end(), element_bytes)).size > 0;) {
      if (pending.size == 0 || pending.end() != segment.range.start + run.start) {
        if (pending.size > 0) visit(pending, pending_data);
        pending = {segment.range.start + run.start, 0};
        pending_data = segment.now + run.start;
      }
      pending.size += run.size;
    }
  }
  if (pending.size > 0) visit(pending, pending_data);
}

void write_differences(Driver& driver, const Differences& differences) {
  std::vector<std::pair<Range, const std::byte*>> runs;
  std::size_t end = 0;
  differences.for_each_run([&](Range run, const std::byte* now) {
    if (runs.size() <= max_runs) runs.emplace_back(run, now);
    end = run.end();
  });
  if (runs.empty()) return;
  const Range span{runs.front().first.start, end - runs.front().first.start};
  driver.with_lock(span, [&] {
    if (runs.size() <= max_runs) {
      for (const auto& [run, now] : runs) driver.write(run, now);
      return;
    }
    driver.update(span, [&](std::byte* stored) {
      differences.for_each_run([&](Range run, const std::byte* now) {
        std::memcpy(stored + (run.start - span.start), now, run.size);
      });
    });
  });
}

void Driver::update(Range range, const std::function<void(std::byte*)>& change) {
  const Pages buffer(range.size);
  read(range, buffer.data());
  change(buffer.data());
  write(range, buffer.data());
}

}  // namespace hetstage::paging
