#include "kernels/tiles/prefetch.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/axes.hpp"

namespace hetstage::kernels {
namespace {

/// Memory is fastest when a few pages are read side by side.
constexpr std::int64_t streams = 4;
constexpr std::int64_t stream_lines = 64;

/// Calls `visit` with an offset in each cache line of a tile, however the tile is aligned.
void for_each_line(Dims tile, const Input& input, auto visit) {
  const auto& strides = input.from.strides;
  std::int64_t first = 0;
  auto run_bytes = input.size_bytes;
  for (const auto axis : fastest_first(strides)) {
    if (std::abs(strides[axis]) >= run_bytes + line_bytes) break;
    const auto reach = (std::exchange(tile[axis], 1) - 1) * strides[axis];
    first += std::min<std::int64_t>(reach, 0);
    run_bytes += std::abs(reach);
  }
  for_each_offset(tile, strides, strides, 0, [&](auto run, auto) {
    for (std::int64_t byte = 0; byte < run_bytes; byte += line_bytes) visit(run + first + byte);
    if (run_bytes > lane_bytes) visit(run + first + run_bytes - 1);
  });
}

}  // namespace

std::vector<Prefetcher::Line> lines_to_prefetch(const Job& job, const Dims& tile) {
  std::vector<Prefetcher::Line> lines;
  for (std::size_t input = 0; input < job.inputs.size(); ++input) {
    for_each_line(tile, job.inputs[input], [&](auto offset) { lines.push_back({input, offset}); });
  }
  std::vector<Prefetcher::Line> mixed;
  mixed.reserve(lines.size());
  const auto count = std::ssize(lines);
  const auto groups = std::max<std::int64_t>(1, count / (streams * stream_lines));
  for (std::int64_t group = 0; group < groups; ++group) {
    const auto first = share(count, group, groups), last = share(count, group + 1, groups);
    const auto length = divide_up(last - first, streams);
    for (auto start = first; start < first + length; ++start) {
      for (auto line = start; line < last; line += length) mixed.push_back(lines[line]);
    }
  }
  return mixed;
}

}  // namespace hetstage::kernels
