#include "storage/paging/drivers/differences.hpp"

#include <cstring>
#include <vector>

#include "storage/paging/pages.hpp"

namespace hetstage::paging {
namespace {

/// More runs than this are laid over what the storage has, and written as one.
constexpr std::size_t max_runs = 256;

struct Comparison {
  const std::byte* original;
  const std::byte* now;
  std::size_t size_bytes;
  std::size_t unit_bytes;

  bool differs(std::size_t at) const {
    return original[at] != now[at] ||
           (unit_bytes > 1 && std::memcmp(original + at, now + at, unit_bytes) != 0);
  }

  /// The first run of changed units from there on. Empty if there is none.
  Range next_run(std::size_t from) const {
    const std::size_t first =
        std::mismatch(now + from, now + size_bytes, original + from).first - now;
    const std::size_t start = first - first % unit_bytes;
    std::size_t end = start;
    while (end < size_bytes && differs(end)) end += unit_bytes;
    return {start, end - start};
  }
};

}  // namespace

void write_differences(Driver& driver, Range range, const std::byte* original,
                       const std::byte* now) {
  const Comparison changes{original, now, range.size, driver.unit_bytes()};
  std::vector<Range> runs;
  for (Range run = changes.next_run(0); run.size > 0 && runs.size() <= max_runs;
       run = changes.next_run(run.end())) {
    runs.push_back(run);
  }
  if (runs.empty()) return;
  driver.with_lock(range, [&] {
    if (runs.size() <= max_runs) {
      for (const Range run : runs)
        driver.write({range.start + run.start, run.size}, now + run.start);
      return;
    }
    const Pages merged(range.size);
    driver.read(range, merged.data());
    Range run = runs.front();
    std::size_t end = 0;
    for (; run.size > 0; run = changes.next_run(end)) {
      std::memcpy(merged.data() + run.start, now + run.start, run.size);
      end = run.end();
    }
    const std::size_t start = runs.front().start;
    driver.write({range.start + start, end - start}, merged.data() + start);
  });
}

}  // namespace hetstage::paging
