#include "kernels/tiles/shuffle.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/axes.hpp"

namespace hetstage::kernels {
namespace {

/// A shuffle takes some microseconds to plan, and its steps must stay in the L1 cache.
constexpr std::int64_t min_shuffled_bytes = 128 << 10;
constexpr std::int64_t max_pattern_bytes = 4096;

/// Where a byte of a target vector comes from.
struct Origin {
  std::uint32_t part;
  std::int64_t offset;
  std::int64_t byte;

  auto operator<=>(const Origin&) const = default;
};

/// The offset of the element that lies furthest in the direction of `sign`.
std::int64_t reach(const Dims& shape, const Dims& strides, int sign) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] * sign > 0) offset += (shape[axis] - 1) * strides[axis];
  }
  return offset;
}

/// The origins of the next `count` bytes of the pattern, which moves `position` and `byte` on.
std::vector<Origin> next_origins(const Output& output, const Dims& pattern, Dims& position,
                                 std::int64_t& byte, std::int64_t count) {
  std::vector<Origin> origins;
  origins.reserve(count);
  for (std::int64_t done = 0; done < count;) {
    const auto bytes = std::min(count - done, output.element_bytes - byte);
    std::uint64_t taken = 0;  // Where fields overlap, the last one wins.
    for (std::uint32_t index = output.parts.size(); index-- > 0;) {
      const auto& [from, offset_bytes, size_bytes] = output.parts[index];
      const auto first = std::max(byte, offset_bytes);
      const auto last = std::min(byte + bytes, offset_bytes + size_bytes);
      const auto start = first < last ? dot(position, from.strides) - offset_bytes : 0;
      for (auto at = first; at < last; ++at) {
        const auto bit = std::uint64_t{1} << (at - byte);
        if (!(taken & bit)) origins.push_back({index, start + at, done + at - byte});
        taken |= bit;
      }
    }
    done += bytes;
    byte = (byte + bytes) % output.element_bytes;
    if (byte == 0) advance(position, pattern);
  }
  std::ranges::sort(origins);
  return origins;
}

std::vector<ShuffleStep> plan_steps(const Output& output, const Dims& shape, const Dims& tile,
                                    const Dims& pattern, std::size_t axis, const Dims& tile_strides,
                                    const Isa& isa) {
  std::vector<ShuffleStep> steps;
  Dims position(pattern.size());
  std::int64_t byte = 0;
  const auto pattern_bytes = product(pattern) * output.element_bytes;
  for (std::int64_t done = 0; done < pattern_bytes; done += isa.shuffle_store_bytes) {
    const auto to_offset = dot(position, tile_strides) + byte;
    for (const auto& origin :
         next_origins(output, pattern, position, byte, isa.shuffle_store_bytes)) {
      if (steps.empty() || steps.back().last || steps.back().source != origin.part ||
          origin.offset >= steps.back().from_offset + isa.shuffle_load_bytes) {
        const auto& [data, strides] = output.parts[origin.part].from;
        const auto period_bytes = pattern[axis] * strides[axis];
        auto offset = origin.offset;
        if (isa.shuffle_load_bytes == line_bytes && period_bytes % line_bytes == 0) {
          // A load that spans two lines costs more than a further step.
          const auto last_tile = data + (shape[axis] - tile[axis]) * strides[axis];
          offset -= reinterpret_cast<std::uintptr_t>(last_tile + offset) % line_bytes;
        }
        steps.push_back({{}, offset, strides[axis], period_bytes, to_offset, origin.part, false});
        std::ranges::fill(steps.back().picks, ShuffleStep::none);
      }
      steps.back().picks[origin.byte] = origin.offset - steps.back().from_offset;
    }
    if (!steps.empty()) steps.back().last = true;
  }
  return steps;
}

}  // namespace

std::int64_t period_of(std::int64_t stride, std::int64_t bytes) {
  return bytes / std::gcd(bytes, stride);
}

std::optional<Shuffler> Shuffler::plan(const Output& output, const Dims& shape, const Dims& tile,
                                       const Dims& tile_strides, const Isa& isa) {
  const auto element_bytes = output.element_bytes;
  if (isa.shuffle_tile == nullptr || product(shape) * element_bytes < min_shuffled_bytes) return {};

  // The pattern is the tile cut down, along its longest axis, to a whole number of vectors.
  const std::size_t axis = std::ranges::max_element(tile) - tile.begin();
  auto dense_bytes = element_bytes;
  for (std::size_t inner = 0; inner <= axis; dense_bytes *= tile[inner++]) {
    if (tile_strides[inner] != dense_bytes) return {};
  }
  const auto slice_bytes = product(tile) / tile[axis] * element_bytes;
  const auto longest = std::min(tile[axis] / Shuffle::unroll, max_pattern_bytes / slice_bytes);
  Dims pattern = tile;
  auto& period = pattern[axis] = period_of(tile_strides[axis], isa.shuffle_store_bytes);
  if (period > longest) return {};
  // Longer still, if that lets every load start on a cache line.
  for (const auto& part : output.parts) {
    const auto aligning = period_of(part.from.strides[axis], isa.shuffle_load_bytes);
    if (aligning <= longest) period = std::max(period, aligning);
  }

  Shuffler shuffler;
  shuffler.steps_ = plan_steps(output, shape, tile, pattern, axis, tile_strides, isa);
  const auto steps = std::ssize(shuffler.steps_);
  std::int64_t moves = 0;  // Of an ElementLoop.
  for (const auto& part : output.parts) moves += divide_up(part.size_bytes, lane_bytes);
  const double moves_a_step = isa.shuffle_load_bytes > lane_bytes ? 1.5 : 1;  // At equal cost.
  if (steps == 0 || steps * moves_a_step > moves * product(pattern)) return {};

  shuffler.isa_ = &isa;
  shuffler.period_ = period;
  shuffler.extent_ = tile[axis];
  shuffler.to_stride_ = tile_strides[axis];
  shuffler.steps_per_line_ = steps * line_bytes / (period * slice_bytes);
  for (const auto& part : output.parts) {
    const auto& [data, strides] = part.from;
    const auto limit = [&](int sign) {
      const auto room = reach(shape, strides, sign) - reach(tile, strides, sign);
      return reinterpret_cast<std::uintptr_t>(data) + room - sign * isa.shuffle_load_bytes;
    };
    shuffler.readable_.push_back({limit(-1), limit(1)});
  }
  return shuffler;
}

bool Shuffler::can_read(const std::byte* const* sources) const {
  for (const auto& [lowest, highest] : readable_) {
    const auto start = reinterpret_cast<std::uintptr_t>(*sources++);
    if (start < lowest || start > highest) return false;
  }
  return true;
}

void Shuffler::operator()(std::byte* buffer, const std::byte* const* sources,
                          Prefetcher& prefetcher) const {
  const Shuffle shuffle{steps_.data(), std::ssize(steps_), period_, extent_, to_stride_};
  isa_->shuffle_tile(buffer, sources, shuffle, prefetcher);
}

}  // namespace hetstage::kernels
