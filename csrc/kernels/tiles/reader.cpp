#include "kernels/tiles/reader.hpp"

#include <algorithm>

#include "kernels/axes.hpp"
#include "kernels/matrix.hpp"

namespace hetstage::kernels {
namespace {

/// A transposition costs about as much as a shuffle with this many steps for a cache line.
constexpr std::int64_t max_steps = 6;

}  // namespace

TileReader::TileReader(const Output& output, const Dims& shape, const Dims& tile,
                       const Dims& tile_strides, const Isa& isa)
    : output_(output), shuffler_(Shuffler::plan(output, shape, tile, tile_strides, isa)) {
  const bool cheap_shuffle = shuffler_ && shuffler_->steps_per_line() <= max_steps;
  if (!cheap_shuffle && plan_transposition(tile, tile_strides, isa)) return;
  for (const auto& part : output.parts) {
    loops_.emplace_back(tile, tile_strides, part.from.strides, part.size_bytes);
  }
}

bool TileReader::plan_transposition(const Dims& tile, const Dims& tile_strides, const Isa& isa) {
  const auto matrix = Matrix::of({&output_, 1});
  if (!matrix) return false;
  Dims rest = tile;
  auto row = matrix->row();
  auto column = matrix->column(tile_strides);
  // Columns need only be long enough to fill vectors. Rows get the other axes, as long reads are
  // fastest.
  const auto column_is_short = [&] { return column.bytes < std::min(row.bytes, 2 * line_bytes); };
  while ((column_is_short() && column.extend(rest)) || row.extend(rest) || column.extend(rest)) {
  }
  if (row.bytes < lane_bytes || column.bytes < lane_bytes) return false;

  rows_ = offsets_along(column.axes, tile, row.strides, matrix->from_fields);
  const auto columns = offsets_along(row.axes, tile, tile_strides, matrix->to_fields);
  const auto lane_elements = lane_bytes / matrix->element_bytes;
  const auto lane_count = product(rest) * divide_up(row.bytes, lane_bytes);
  lanes_.resize(lane_count * (1 + lane_elements));
  auto* lane = lanes_.data();
  for_each_offset(rest, row.strides, tile_strides, 0, [&](auto from_offset, auto to_offset) {
    for (std::int64_t next = 0; next < std::ssize(columns); next += lane_elements) {
      const auto first = std::min(next, std::ssize(columns) - lane_elements);
      *lane++ = from_offset + first * matrix->element_bytes;
      for (auto i = first; i < first + lane_elements; ++i) *lane++ = to_offset + columns[i];
    }
  });
  lane_count_ = lane_count;
  transpose_ = isa.transpose_tile[matrix->size_class()];
  return true;
}

void TileReader::operator()(std::byte* buffer, const std::byte* const* sources,
                            Prefetcher& prefetcher) const {
  if (transpose_ != nullptr) {
    const Transposition matrix{rows_.data(), std::ssize(rows_), lanes_.data(), lane_count_};
    return transpose_(buffer, sources[0], matrix, prefetcher);
  }
  if (shuffler_ && shuffler_->can_read(sources)) return (*shuffler_)(buffer, sources, prefetcher);
  for (std::size_t part = 0; part < loops_.size(); ++part) {
    loops_[part](buffer + output_.parts[part].offset_bytes, sources[part], prefetcher);
  }
}

}  // namespace hetstage::kernels
