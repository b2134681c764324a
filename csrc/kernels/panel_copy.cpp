#include "kernels/panel_copy.hpp"

#include <algorithm>
#include <utility>

#include "kernels/axes.hpp"
#include "kernels/buffers.hpp"

namespace hetstage::kernels {
namespace {

/// Each column may lie on a page of its own, and all of those should stay in the TLB.
constexpr std::int64_t panel_columns = 1024;
constexpr std::int64_t panel_rows = 8192;
/// The ends of a column cost as much as several lines within it.
constexpr std::int64_t min_column_bytes = 256;
constexpr std::int64_t good_column_bytes = 512;
/// Rows this far apart compete for the same few places in the L2 cache.
constexpr std::int64_t cache_way_bytes = 64 << 10;
/// Prefetching starts anew with each panel.
constexpr std::int64_t min_panel_bytes = 64 << 10;

}  // namespace

PanelCopy::PanelCopy(const Job& job, const Isa& isa, Matrix matrix)
    : job_(job), isa_(isa), matrix_(std::move(matrix)), grid_(job.shape) {}

std::unique_ptr<PanelCopy> PanelCopy::plan(const Job& job, const Isa& isa, unsigned threads) {
  const auto matrix = Matrix::of(job.outputs);
  if (!matrix) return {};
  const auto element_bytes = matrix->element_bytes;
  Dims rest = job.shape;
  auto row = matrix->row();
  auto column = matrix->column(matrix->to.strides);
  // An axis that would continue both goes where it is needed more.
  const auto row_is_short = [&] {
    const bool column_is_long = column.bytes >= std::max(good_column_bytes, 2 * row.bytes);
    return row.bytes < line_bytes || (column_is_long && row.bytes < panel_columns * element_bytes);
  };
  while ((row_is_short() && row.extend(rest)) || column.extend(rest) || row.extend(rest)) {
  }
  if (row.bytes < line_bytes || column.bytes < min_column_bytes ||
      row.bytes / element_bytes * column.bytes < min_panel_bytes) {
    return {};
  }

  std::unique_ptr<PanelCopy> panels(new PanelCopy(job, isa, *matrix));
  panels->columns_ = panels->cut(row.axes, column.strides, matrix->to_fields, panel_columns);
  const auto& columns = panels->columns_.offsets;
  panels->next_column_ = std::ranges::find(columns, column.bytes) - columns.begin();
  // Threads get at least four panels each, if those are still tall enough.
  const auto all_rows = job.size_bytes() / element_bytes / std::ssize(columns);
  const auto rows = std::max(all_rows / (4 * threads - 3), good_column_bytes / element_bytes);
  panels->rows_ =
      panels->cut(column.axes, row.strides, matrix->from_fields, std::min(rows, panel_rows));
  return panels;
}

PanelCopy::Side PanelCopy::cut(const Dims& axes, const Dims& strides,
                               std::span<const std::int64_t> fields, std::int64_t wanted) {
  Side side;
  Dims taken;
  Dims shape = job_.shape;
  auto count = std::ssize(fields);
  for (const auto axis : axes) {
    taken.push_back(axis);
    count *= shape[axis];
    grid_[axis] = std::clamp<std::int64_t>((count + wanted / 2) / wanted, 1, shape[axis]);
    if (grid_[axis] == 1) continue;
    shape[axis] = divide_up(shape[axis], grid_[axis]);
    side.cut_axis = axis;
    break;
  }
  side.offsets = offsets_along(taken, shape, strides, fields);
  side.aligned = std::ranges::all_of(side.offsets, [](auto at) { return at % line_bytes == 0; });
  return side;
}

std::int64_t PanelCopy::locate(const Side& side, const Dims& index, Dims& corner) const {
  if (!side.cut_axis) return std::ssize(side.offsets);
  const auto axis = *side.cut_axis;
  const auto extent = job_.shape[axis];
  corner[axis] = share(extent, index[axis], grid_[axis]);
  const auto slices = share(extent, index[axis] + 1, grid_[axis]) - corner[axis];
  return std::ssize(side.offsets) / divide_up(extent, grid_[axis]) * slices;
}

void PanelCopy::run(std::int64_t first, std::int64_t last) const {
  const auto ends_bytes = columns_.offsets.size() * line_bytes;
  const Buffer ends(2 * ends_bytes);
  std::vector<std::int64_t> padded_rows(rows_.offsets.size() + 2 * Panel::spare_rows);
  auto* const rows = padded_rows.data() + Panel::spare_rows;
  std::int64_t listed = 0;

  for (auto index = position_at(first, grid_); first < last; ++first, advance(index, grid_)) {
    Dims corner = index;
    const auto row_count = locate(rows_, index, corner);
    const auto column_count = locate(columns_, index, corner);
    if (std::exchange(listed, row_count) != row_count) {
      std::fill_n(std::copy_n(rows_.offsets.data(), row_count, rows), Panel::spare_rows, 0);
    }
    isa_.transpose_panel[matrix_.size_class()]({
        .to = matrix_.to.data + dot(corner, matrix_.to.strides),
        .from = matrix_.from.data + dot(corner, matrix_.from.strides),
        .rows = rows,
        .row_count = row_count,
        .columns = columns_.offsets.data(),
        .column_count = column_count,
        .heads = ends.data(),
        .tails = ends.data() + ends_bytes,
        .next_column = next_column_,
        .rows_share_cache_sets = rows_.offsets[1] % cache_way_bytes == 0,
        .aligned_rows = rows_.aligned,
        .aligned_columns = columns_.aligned,
    });
  }
}

}  // namespace hetstage::kernels
