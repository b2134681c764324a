#include "kernels/tiles/writer.hpp"

#include <cstring>
#include <utility>

#include "kernels/axes.hpp"

namespace hetstage::kernels {

TileWriter::TileWriter(const Output& output, const Dims& shape, const Dims& tile, const Isa& isa,
                       bool streaming)
    : output_(output), isa_(isa), row_bytes_(output.element_bytes) {
  const auto& to_strides = output.to.strides;
  while (row_axes_ < tile.size() && to_strides[row_axes_] == row_bytes_) {
    const auto axis = row_axes_++;
    strides_.push_back(row_bytes_);
    row_bytes_ *= tile[axis];
    if (tile[axis] < shape[axis]) break;
  }
  const bool padded = row_bytes_ >= line_bytes;
  pitch_bytes_ = padded ? ((divide_up(row_bytes_, line_bytes) + 1) | 1) * line_bytes : row_bytes_;
  std::int64_t row_count = 1;
  for (auto axis = row_axes_; axis < tile.size(); ++axis) {
    strides_.push_back(row_count * pitch_bytes_);
    row_count *= tile[axis];
  }
  buffer_bytes_ = round_up(row_count * pitch_bytes_, line_bytes);

  if (streaming && padded) {
    buffer_offset_ = round_up(row_count * sizeof(Tail), line_bytes) + line_bytes;
    for_each_offset(tile, to_strides, strides_, row_axes_,
                    [&](auto offset, auto) { rows_.push_back(offset); });
  } else {
    plain_ = plain_loop(tile);
  }
}

ElementLoop TileWriter::plain_loop(Dims box) const {
  auto row_bytes = output_.element_bytes;
  for (std::size_t axis = 0; axis < row_axes_; ++axis) row_bytes *= std::exchange(box[axis], 1);
  Dims to_strides = output_.to.strides;
  Dims from_strides = strides_;
  simplify(box, std::array{&to_strides, &from_strides});
  return {box, to_strides, from_strides, row_bytes};
}

void TileWriter::operator()(std::byte* to, std::byte* scratch, Prefetcher& prefetcher) const {
  if (plain_) return (*plain_)(to, buffer(scratch), prefetcher);
  isa_.stream_rows({to, rows_.data(), buffer(scratch), pitch_bytes_,
                    reinterpret_cast<Tail*>(scratch), std::ssize(rows_), row_bytes_},
                   prefetcher);
}

void TileWriter::operator()(std::byte* to, std::byte* scratch, const Dims& box,
                            Prefetcher& prefetcher) const {
  if (plain_) return plain_loop(box)(to, buffer(scratch), prefetcher);
  auto row_bytes = output_.element_bytes;
  for (std::size_t axis = 0; axis < row_axes_; ++axis) row_bytes *= box[axis];
  const auto count = row_axes_ < box.size() ? box[row_axes_] : 1;
  for_each_offset(box, strides_, strides_, row_axes_ + 1, [&](auto offset, auto) {
    const auto row = offset / pitch_bytes_;
    isa_.stream_rows({to, &rows_[row], buffer(scratch) + offset, pitch_bytes_,
                      reinterpret_cast<Tail*>(scratch) + row, count, row_bytes},
                     prefetcher);
  });
}

void TileWriter::finish(std::byte* scratch) const {
  for (std::int64_t row = 0; row < std::ssize(rows_); ++row) {
    const auto [end, bytes] = reinterpret_cast<const Tail*>(scratch)[row];
    if (bytes > 0) std::memcpy(end - bytes, buffer(scratch) + row * pitch_bytes_ - bytes, bytes);
  }
}

}  // namespace hetstage::kernels
