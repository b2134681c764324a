#include "kernels/tiles/shape.hpp"

#include <algorithm>

#include "kernels/axes.hpp"
#include "kernels/tiles/shuffle.hpp"

namespace hetstage::kernels {
namespace {

/// How long a tile's runs should be. Streaming stores need far shorter ones than loads do.
constexpr std::int64_t target_run_bytes = 256;
constexpr std::int64_t source_run_bytes = 2048;
constexpr std::int64_t field_run_bytes = 2048;
/// The elements of a target run may each come from a page of their own.
constexpr std::int64_t max_rows = 64;
/// The smallest tile amortizes its overhead and fits twice in the L1 cache; the largest fits any
/// L2.
constexpr std::int64_t min_tile_bytes = 12 << 10;
constexpr std::int64_t max_tile_bytes = 64 << 10;

/// Widens `tile` along the axes of `order` until they hold `elements`, or the tile `max_elements`.
void grow(Dims& tile, const Dims& shape, const Dims& order, std::int64_t elements,
          std::int64_t max_elements, std::int64_t line_elements) {
  for (const auto axis : order) {
    const auto wanted = std::min(elements, max_elements / (product(tile) / tile[axis]));
    if (wanted > tile[axis]) {
      // Tiles of even size, and whole vectors along the fastest axis.
      const auto count = std::max<std::int64_t>(1, (shape[axis] + wanted / 2) / wanted);
      const auto even = divide_up(shape[axis], count);
      const auto multiple = even >= 4 * line_elements || axis == order[0] ? line_elements : 1;
      tile[axis] = std::min(shape[axis], round_up(even, multiple));
    }
    if (tile[axis] < shape[axis]) return;
    elements = divide_up(elements, tile[axis]);
  }
}

/// How many positions along an axis make whole cache lines in every array.
std::int64_t line_period(const Job& job, const Dims& tile, std::size_t axis) {
  std::int64_t period = 1;
  for (const auto& output : job.outputs) {
    auto bytes = output.element_bytes;
    for (std::size_t inner = 0; inner < axis; ++inner) bytes *= tile[inner];
    period = std::max(period, period_of(bytes, line_bytes));
  }
  for (const auto& input : job.inputs)
    period = std::max(period, period_of(input.from.strides[axis], line_bytes));
  return period;
}

}  // namespace

Dims choose_tile(const Job& job) {
  const auto elements = [&](std::int64_t bytes) { return divide_up(bytes, job.element_bytes()); };
  const auto target_order = fastest_first(job.outputs.front().to.strides);
  const auto line_elements = elements(line_bytes / 2);
  const auto most = elements(max_tile_bytes);
  const auto outputs = std::ssize(job.outputs);

  Dims tile(job.shape.size(), 1);
  grow(tile, job.shape, target_order, std::min(max_rows, elements(target_run_bytes * outputs)),
       most, line_elements);
  if (!job.inputs.empty()) {
    grow(tile, job.shape, fastest_first(job.inputs.front().from.strides),
         elements(source_run_bytes), most, line_elements);
  }
  const auto arrays = std::max(outputs, std::ssize(job.inputs));
  const auto least =
      elements(std::clamp(arrays * field_run_bytes, min_tile_bytes, max_tile_bytes / 2));
  if (product(tile) < least) grow(tile, job.shape, target_order, least, least, line_elements);

  // A shuffle takes several of its periods at once, and does best if they fill the tile exactly.
  const std::size_t axis = std::ranges::max_element(tile) - tile.begin();
  const auto extent = round_up(tile[axis], Shuffle::unroll * line_period(job, tile, axis));
  if (extent <= job.shape[axis] && product(tile) / tile[axis] * extent <= most / 2)
    tile[axis] = extent;
  return tile;
}

}  // namespace hetstage::kernels
