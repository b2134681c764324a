#include "route/tiling.hpp"

namespace hetstage::route {

bool Tiling::assign(std::span<const std::int64_t> geometries, std::size_t count,
                    const wire::VariableRoute& variable) {
  const auto element_bytes = variable.type.size_bytes;
  if (variable.pattern) shape = variable.pattern->shape;
  words.clear();
  blocks.clear();
  const auto words_each = Geometry::words_per_axis * variable.ndim;
  std::int64_t covered_bytes = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const auto geometry =
        Geometry::parse(geometries.subspan(index * words_each, words_each), element_bytes);
    if (!geometry || ((index > 0 || variable.pattern) && geometry->shape != shape)) return false;
    const auto overlaps = [&](const Block& other) { return other.box.intersects(geometry->box); };
    if (std::ranges::any_of(blocks, overlaps)) return false;
    const Dims extents = geometry->box.shape();
    shape = geometry->shape;
    blocks.push_back({geometry->box, dense_strides(extents, geometry->order, element_bytes),
                      product(extents) * element_bytes});
    covered_bytes += blocks.back().size_bytes;
  }
  words.assign(geometries.begin(), geometries.end());
  return variable.pattern || covered_bytes == product(shape) * element_bytes;
}

bool GetPlan::prepare(const wire::Get& get, const Tiling& tiling, const wire::ElementType& type) {
  if (tiling.serial == tiling_serial_ && get.selection == selection_ &&
      get.form.layout == layout_) {
    return true;
  }
  if (std::exchange(tiling_serial_, 0) == 0) reply_.type = type;
  try {
    if (!plan(get, tiling)) return false;
  } catch (const std::logic_error&) {
    return false;
  }
  std::tie(tiling_serial_, selection_, layout_) =
      std::tie(tiling.serial, get.selection, get.form.layout);
  return true;
}

bool GetPlan::plan(const wire::Get& get, const Tiling& tiling) {
  const Region region = resolve(get.selection, tiling.shape);
  const Dims order = get.form.layout.order(region.axes.size());
  reply_.shape = region.shape();
  elements_ = region.whole;
  size_bytes_ = product(reply_.shape) * reply_.type.size_bytes;
  changes_layout_ = false;
  sources_.clear();
  auto& pieces = reply_.pieces;
  std::int64_t missing = product(reply_.shape);
  for (const Hyperslab& window : region.windows) {
    for (std::size_t block = 0; block < tiling.blocks.size(); ++block) {
      const auto& [box, block_strides, size_bytes] = tiling.blocks[block];
      const auto part = window.within(box);
      if (!part) continue;
      missing -= part->volume();
      if (pieces.size() == sources_.size()) pieces.emplace_back().planes.resize(1);
      wire::Piece& piece = pieces[sources_.size()];
      piece.at = region.to_result(part->at, 0);
      piece.shape = region.to_result(part->count, 1);
      piece.planes[0].strides = region.to_result(part->strides_in(block_strides), 0);
      changes_layout_ |= !follows_order(piece.shape, piece.planes[0].strides, order);
      sources_.push_back({block, part->offset_in(box, block_strides)});
    }
  }
  pieces.resize(sources_.size());
  return missing == 0;
}

const wire::GetReply& GetPlan::deliver(std::span<const std::int64_t> offsets) {
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    const auto [block, offset] = sources_[index];
    reply_.pieces[index].planes[0].place.offset = offsets[block] + offset;
  }
  return reply_;
}

}  // namespace hetstage::route
