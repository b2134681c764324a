#include "kernels/gather.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/axes.hpp"
#include "kernels/copy_bytes.hpp"
#include "kernels/elements.hpp"
#include "kernels/plan.hpp"
#include "kernels/threads.hpp"

namespace hetstage::kernels {
namespace {

/// A block of this size has threads, and a plan, of its own.
constexpr std::int64_t large_block_bytes = 4 << 20;
/// Joining rows beyond this length gains nothing, and reads from too many places at once.
constexpr std::int64_t band_row_bytes = 2048;
/// Shorter rows are elements rather than rows, as in a transposition.
constexpr std::int64_t min_row_bytes = 32;
/// Up to this size, such a block is copied sooner than it is planned.
constexpr std::int64_t max_unplanned_block_bytes = 64 << 10;
/// A shorter row has too few whole cache lines to be streamed.
constexpr std::int64_t min_streamed_row_bytes = 2048;
/// Up to this length the next row is fetched meanwhile, as the hardware cannot know where it is.
constexpr std::int64_t max_prefetched_row_bytes = 64 << 10;

/// Blocks that lie side by side in the target, so that their rows join into longer ones.
using Band = std::span<const SimpleCopy* const>;

bool is_beside(const SimpleCopy& left, const SimpleCopy& right) {
  return std::min(left.element_bytes, right.element_bytes) >= min_row_bytes &&
         right.to.data == left.to.data + left.element_bytes && right.shape == left.shape &&
         right.to.strides == left.to.strides;
}

/// Of blocks in the order of their targets.
std::vector<Band> bands_of(Band blocks) {
  std::vector<Band> bands;
  for (auto first = blocks.begin(), end = first; first != blocks.end(); first = end) {
    std::int64_t bytes = 0;
    do {
      bytes += (*end++)->element_bytes;
    } while (end != blocks.end() && bytes < band_row_bytes && is_beside(*end[-1], **end));
    bands.emplace_back(first, end);
  }
  return bands;
}

/// Writes the target in its own order, taking a row from each block in turn.
void copy_rows(Band band, const Isa& isa, bool streaming) {
  struct Cursor {
    const std::byte* from;
    std::int64_t stride, row_bytes;
  };
  const SimpleCopy& first = *band.front();
  const auto rows = first.shape[0], to_stride = first.to.strides[0];
  std::vector<Cursor> cursors(band.size());
  Dims position(first.shape.size());
  do {
    std::ranges::transform(band, cursors.begin(), [&](const SimpleCopy* block) {
      const auto& [data, strides] = block->from;
      return Cursor{data + dot(position, strides), strides[0], block->element_bytes};
    });
    std::byte* const corner = first.to.data + dot(position, first.to.strides);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::byte* to = corner + row * to_stride;
      for (const auto [from, stride, bytes] : cursors) {
        const std::byte* const source = from + row * stride;
        if (!streaming || bytes < min_streamed_row_bytes) {
          copy_bytes(to, source, bytes);
        } else if (bytes <= max_prefetched_row_bytes && row + 1 < rows) {
          isa.stream_before(to, source, bytes, source + stride);
        } else {
          isa.stream(to, source, bytes);
        }
        to += bytes;
      }
    }
  } while (advance(position, first.shape, 1));
}

void copy_band(Band band, const Isa& isa, bool streaming, std::size_t reuse_distance_bytes) {
  const SimpleCopy& first = *band.front();
  if (first.element_bytes >= min_row_bytes) return copy_rows(band, isa, streaming);
  if (first.size_bytes() <= max_unplanned_block_bytes) return copy_unplanned(first);
  copy(first.to, first.from, first.shape, first.element_bytes,
       {.reuse_distance_bytes = reuse_distance_bytes});
}

}  // namespace

void gather(const Target& to, std::span<const Block> blocks, std::size_t element_bytes,
            const Options& options) {
  std::vector<SimpleCopy> small;
  small.reserve(blocks.size());
  std::int64_t small_bytes = 0;
  for (const auto& [from, at, shape] : blocks) {
    const Target target{to.data + dot(at, to.strides), to.strides};
    const std::int64_t bytes = product(shape) * element_bytes;
    if (bytes >= large_block_bytes) {
      copy(target, from, shape, element_bytes, options);
    } else if (bytes > 0) {
      small.emplace_back(target, from, shape, element_bytes);
      small_bytes += bytes;
    }
  }
  std::vector<const SimpleCopy*> sorted;
  for (const SimpleCopy& block : small) sorted.push_back(&block);
  std::ranges::sort(sorted, {}, [](const SimpleCopy* block) { return block->to.data; });
  const std::vector<Band> bands = bands_of(sorted);

  const Isa& isa = active_isa();
  const bool streaming = is_streamed(small_bytes, true, options);
  std::atomic<std::size_t> next = 0;
  run_on_threads(piece_count(small_bytes, options), [&](unsigned) {
    for (auto band = next++; band < bands.size(); band = next++) {
      copy_band(bands[band], isa, streaming, options.reuse_distance_bytes);
    }
    if (streaming) isa.fence();
  });
}

}  // namespace hetstage::kernels
