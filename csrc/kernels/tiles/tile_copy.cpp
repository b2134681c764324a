#include "kernels/tiles/tile_copy.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/axes.hpp"
#include "kernels/buffers.hpp"
#include "kernels/tiles/prefetch.hpp"
#include "kernels/tiles/shape.hpp"

namespace hetstage::kernels {

/// One thread's buffers, and its place in every array.
class TileCopy::Walk {
 public:
  explicit Walk(const TileCopy& tiles) : tiles_(tiles), memory_(scratch_bytes(tiles)) {
    std::memset(memory_.data(), 0, scratch_bytes(tiles));
    starts_.resize(tiles.job_.inputs.size());
    auto* scratch = memory_.data();
    for (std::size_t i = 0; i < tiles.writers_.size(); ++i) {
      places_.push_back({scratch, nullptr, Sources(tiles.job_.outputs[i].parts.size())});
      scratch += tiles.writers_[i].scratch_bytes();
    }
  }

  void move_to(const Dims& corner) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const auto& [to, element_bytes, parts] = tiles_.job_.outputs[i];
      places_[i].target = to.data + dot(corner, to.strides);
      for (std::size_t part = 0; part < parts.size(); ++part) {
        places_[i].sources[part] = parts[part].from.data + dot(corner, parts[part].from.strides);
      }
    }
  }

  /// Copies the tile here, or only its corner of shape `box`, and moves past that along the line.
  /// `next` is the corner of the tile that will follow.
  void copy(const Dims* box, const Dims& next) {
    const auto axis = tiles_.line_axis_;
    const auto extent = (box != nullptr ? *box : tiles_.tile_)[axis];
    for (std::size_t i = 0; i < starts_.size(); ++i) {
      const auto& from = tiles_.job_.inputs[i].from;
      starts_[i] = from.data + dot(next, from.strides);
    }
    const auto& lines = tiles_.lines_;
    Prefetcher prefetcher{starts_.data(), lines.data(), lines.data() + lines.size()};
    for (std::size_t i = 0; i < places_.size(); ++i) {
      auto& [scratch, target, sources] = places_[i];
      const auto& [to, element_bytes, parts] = tiles_.job_.outputs[i];
      const auto& writer = tiles_.writers_[i];
      prefetcher.pace = tiles_.read_pace_;
      tiles_.readers_[i](writer.buffer(scratch), sources.data(), prefetcher);
      prefetcher.pace = tiles_.write_pace_;
      box != nullptr ? writer(target, scratch, *box, prefetcher)
                     : writer(target, scratch, prefetcher);
      target += extent * to.strides[axis];
      for (std::size_t part = 0; part < parts.size(); ++part) {
        sources[part] += extent * parts[part].from.strides[axis];
      }
    }
  }

  void finish() {
    for (std::size_t i = 0; i < places_.size(); ++i) tiles_.writers_[i].finish(places_[i].scratch);
  }

 private:
  using Sources = std::vector<const std::byte*>;
  struct Place {
    std::byte* scratch;
    std::byte* target;
    Sources sources;
  };

  static std::int64_t scratch_bytes(const TileCopy& tiles) {
    std::int64_t bytes = 0;
    for (const auto& writer : tiles.writers_) bytes += writer.scratch_bytes();
    return bytes;
  }

  const TileCopy& tiles_;
  const Buffer memory_;
  std::vector<Place> places_;  ///< One for each output.
  Sources starts_;             ///< For each input, where the next tile starts.
};

TileCopy::TileCopy(const Job& job, const Isa& isa, bool streaming)
    : job_(job), tile_(choose_tile(job)) {
  for (std::size_t axis = 0; axis < tile_.size(); ++axis) {
    grid_.push_back(divide_up(job.shape[axis], tile_[axis]));
  }
  while (line_axis_ + 1 < grid_.size() && grid_[line_axis_] == 1) ++line_axis_;
  if (streaming) lines_ = lines_to_prefetch(job, tile_);
  const auto tile_bytes = product(tile_) * job.element_bytes();
  const auto pace = divide_up(std::ssize(lines_) * Prefetcher::one_line, tile_bytes);
  write_pace_ = pace * 3 / 8;  // Stores keep the memory system busy too.
  read_pace_ = pace - write_pace_;
  readers_.reserve(job.outputs.size());
  writers_.reserve(job.outputs.size());
  for (const auto& output : job.outputs) {
    const auto& writer = writers_.emplace_back(output, job.shape, tile_, isa, streaming);
    readers_.emplace_back(output, job.shape, tile_, writer.tile_strides(), isa);
  }
}

void TileCopy::run(std::int64_t first, std::int64_t last) const {
  // Tiles are counted back from the end of each axis. The first may then overlap the second: it is
  // read whole, and only its own box is written.
  const auto locate = [&](const Dims& index, Dims& corner, Dims& box) {
    for (std::size_t axis = 0; axis < tile_.size(); ++axis) {
      const auto end = job_.shape[axis] - (grid_[axis] - 1 - index[axis]) * tile_[axis];
      box[axis] = std::min(end, tile_[axis]);
      corner[axis] = end - box[axis];
    }
  };
  const auto axis = line_axis_;
  auto index = position_at(first, grid_);
  Dims corner = tile_, box = tile_, next_corner = tile_, next_box = tile_;
  locate(index, next_corner, next_box);

  Walk walk(*this);
  while (first < last) {
    corner = next_corner;
    box = next_box;
    const auto length = std::min(last - first, grid_[axis] - index[axis]);
    first += length;
    index[axis] += length - 1;
    advance(index, grid_);
    locate(index, next_corner, next_box);

    walk.move_to(corner);
    bool whole = box == tile_;
    for (auto left = length; left > 0; --left) {
      corner[axis] += box[axis];
      walk.copy(whole ? nullptr : &box, left > 1 ? corner : next_corner);
      if (std::exchange(box[axis], tile_[axis]) < tile_[axis]) whole = box == tile_;
    }
  }
  walk.finish();
}

}  // namespace hetstage::kernels
