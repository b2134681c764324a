#include "hdf5/arrays/array.hpp"

#include <ranges>

#include "hdf5/arrays/disk_reads.hpp"
#include "hdf5/arrays/prefetch.hpp"
#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {
namespace {

/// Makes `box` the union of both, if that is a box.
bool extend(Box& box, const Box& next) {
  const Box both = hull(box, next);
  const auto common = box.intersects(next) ? intersection(box, next).volume() : 0;
  if (both.volume() != box.volume() + next.volume() - common) return false;
  box = both;
  return true;
}

}  // namespace

Array::Array(std::string dtype, ElementSource source) : dtype_(std::move(dtype)) {
  overlay_ = add_layer(std::move(source));
}

Array::Array(const StoredArray& stored, ElementSource overlay, bool only_writer)
    : Array(stored.dtype, std::move(overlay)) {
  const Key key = add_layer(stored.source);
  for (const Box& box : stored.boxes) lay(box, key);
  if (!only_writer || stored.source.on_disk) return;
  base_ = key;
  published_ = tiles_;
}

Array::Key Array::add_layer(ElementSource source) {
  keys_[{source.name, source.step}] = next_key_;
  layers_.emplace(next_key_, Layer{std::move(source)});
  return next_key_++;
}

void Array::lay(const Box& box, Key layer) {
  if (box.empty()) return;
  bounds_ = empty() ? box : hull(bounds_, box);
  for (const auto& [hidden, owner] : tiles_.lay({box, layer})) {
    volume_ -= hidden.volume();
    if ((layers_.at(owner).shown -= hidden.volume()) == 0) maybe_hidden_.insert(owner);
  }
  volume_ += box.volume();
  layers_.at(layer).shown += box.volume();
}

std::vector<ElementSource> Array::sources() const {
  std::vector<ElementSource> all;
  for (const Layer& layer : layers_ | std::views::values) all.push_back(layer.source);
  return all;
}

bool Array::is_partly_on_disk() const {
  return std::ranges::any_of(layers_ | std::views::values, [](const Layer& layer) {
    return layer.shown > 0 && layer.source.on_disk;
  });
}

std::vector<BoxOverlay::Tile> Array::tiles() const {
  std::vector<BoxOverlay::Tile> all;
  if (empty()) return all;
  tiles_.find(bounds_, [&](const BoxOverlay::Tile& tile) { all.push_back(tile); });
  const Key first = all.front().owner;
  if (layers_.at(first).shown == bounds_.volume()) return {{bounds_, first}};
  return all;
}

void Array::read(const Hyperslab& what, const StridedView& to) const {
  std::vector<std::pair<Hyperslab, Key>> parts;
  std::int64_t of_first_owner = 0;
  tiles_.find(what.bounds(), [&](const BoxOverlay::Tile& tile) {
    const auto part = what.within(tile.box);
    if (!part) return;
    parts.emplace_back(*part, tile.owner);
    if (tile.owner == parts.front().second) of_first_owner += part->volume();
  });
  if (of_first_owner == what.volume()) parts = {{what, parts.front().second}};
  for (const auto& [part, owner] : parts) {
    const ElementSource& source = layers_.at(owner).source;
    if (source.on_disk) {
      read_from_disk(*source.on_disk, part, offset_view(to, part.at));
    } else if (!take_prefetched(source, part, offset_view(to, part.at))) {
      get(source, dtype_, part, offset_view(to, part.at));
    }
  }
}

void Array::write(const Box& box, const StridedView& from, bool shared,
                  const PutFunction& put_box) {
  const auto* shape = base_ ? &layers_.at(*base_).source.shape : nullptr;
  if (!shape || (*shape && !Box::whole(**shape).contains(box))) {
    return put_into(overlay_, box, from, put_box);
  }
  if (published_.covered(hyperslab_of(box)) == 0) return put_into(*base_, box, from, put_box);
  if (!shared) return put_into(overlay_, box, from, put_box);
  // Only within one source do the writes of several ranks have an order.
  const auto put_part = [&](Key layer, const Box& part) {
    put_into(layer, part, offset_view(from, relative_to(part.lo, box.lo)), put_box);
  };
  for (const Box& part : unpublished_in(box)) put_part(*base_, part);
  published_.find(box, [&](const auto& tile) { put_part(overlay_, intersection(tile.box, box)); });
}

void Array::put_into(Key key, const Box& box, const StridedView& from, const PutFunction& put_box) {
  Layer& layer = layers_.at(key);
  put_box(layer.source, dtype_, box, from);
  layer.is_put_to = true;
  lay(box, key);
  const bool goes_on = !unflushed_.empty() && unflushed_.back().owner == key;
  if (!goes_on || !extend(unflushed_.back().box, box)) unflushed_.push_back({box, key});
}

std::vector<Box> Array::unpublished_in(const Box& box) const {
  BoxOverlay rest;
  rest.lay({box, true});
  published_.find(box, [&](const BoxOverlay::Tile& tile) { rest.lay({tile.box, false}); });
  std::vector<Box> parts;
  rest.find(box, [&](const BoxOverlay::Tile& tile) {
    if (tile.owner) parts.push_back(tile.box);
  });
  return parts;
}

std::vector<Box> Array::boxes() const {
  std::vector<Box> all;
  for (const auto& tile : tiles()) all.push_back(tile.box);
  return all;
}

void Array::each_slab(std::vector<Box> left, const SlabVisitor& visit) const {
  constexpr std::int64_t slab_bytes = 64 << 20;
  const auto size_bytes = element_bytes();
  std::vector<std::byte> slab;
  while (!left.empty()) {
    Box box = left.back();
    if (box.volume() > std::max<std::int64_t>(1, slab_bytes / size_bytes)) {
      std::size_t axis = 0;
      while (box.hi[axis] - box.lo[axis] == 1) ++axis;
      box.hi[axis] = left.back().lo[axis] = (box.lo[axis] + box.hi[axis]) / 2;
      left.push_back(box);
      continue;
    }
    left.pop_back();
    slab.resize(box.volume() * size_bytes);
    read(hyperslab_of(box), dense(slab.data(), box.shape(), size_bytes));
    visit(box, slab.data());
  }
}

void Array::merge_other_ranks() {
  for (const Box& box : base_ ? blocks_of(layers_.at(*base_).source) : std::vector<Box>{}) {
    for (const Box& part : unpublished_in(box)) lay(part, *base_);
  }
  for (const Box& box : blocks_of(layers_.at(overlay_).source)) lay(box, overlay_);
}

void Array::add(const StoredArray& layer) {
  const auto known = keys_.find({layer.source.name, layer.source.step});
  const Key key = known != keys_.end() ? known->second : add_layer(layer.source);
  // Its writer may have put more than it has told of.
  if (known == keys_.end()) layers_.at(key).is_exact = false;
  for (const Box& box : layer.boxes) lay(box, key);
  if (base_) std::ranges::copy(layer.boxes, std::back_inserter(unpublished_));
}

void Array::truncate(const std::optional<Box>& kept, ElementSource next) {
  if (empty() || (kept && kept->contains(bounds_))) return;
  const auto before = tiles();
  tiles_ = published_ = {};
  volume_ = 0;
  for (auto& [key, layer] : layers_) {
    layer.shown = 0;
    layer.is_exact = false;
    maybe_hidden_.insert(key);
  }
  for (const auto& [box, owner] : before) {
    if (kept) lay(intersection(box, *kept), owner);
  }
  unflushed_.clear();
  unpublished_.clear();
  base_.reset();
  overlay_ = add_layer(std::move(next));
}

void Array::consolidate(ElementSource next) {
  const Array before = *this;
  truncate(std::nullopt, std::move(next));
  try {
    before.each_slab([&](const Box& box, void* elements) {
      write(box, dense(elements, box.shape(), element_bytes()));
    });
  } catch (...) {
    *this = before;
    throw;
  }
}

void Array::finish() {
  for (const auto& [source, shown, is_put_to, is_exact] : layers_ | std::views::values) {
    if (!is_put_to || (source.shape && shown == product(*source.shape))) continue;
    check_status(hetstage_finish(stage(), source.name.c_str()));
  }
}

std::vector<StoredArray> Array::grouped(std::uint64_t address,
                                        const std::vector<BoxOverlay::Tile>& tiles) const {
  std::vector<StoredArray> all;
  for (const auto& [box, owner] : tiles) {
    const ElementSource& source = layers_.at(owner).source;
    if (all.empty() || !all.back().source.is(source)) all.push_back({address, dtype_, source});
    all.back().boxes.push_back(box);
  }
  return all;
}

std::vector<StoredArray> Array::layers(std::uint64_t address) const {
  auto all = tiles();
  std::ranges::sort(all, {}, &BoxOverlay::Tile::owner);
  return grouped(address, all);
}

std::vector<StoredArray> Array::take_unflushed(std::uint64_t address) {
  for (const auto& tile : unflushed_) {
    if (base_) unpublished_.push_back(tile.box);
  }
  return grouped(address, std::exchange(unflushed_, {}));
}

std::vector<ElementSource> Array::publish(ElementSource overlay) {
  if (!base_) published_ = tiles_;
  for (const Box& box : std::exchange(unpublished_, {})) published_.lay({box});
  unflushed_.clear();
  const bool overlay_shows = layers_.at(overlay_).shown > 0;
  if (overlay_shows && (!base_ || layers_.at(*base_).shown == 0)) base_ = overlay_;
  if (overlay_shows) overlay_ = add_layer(std::move(overlay));
  std::vector<ElementSource> hidden;
  for (const Key key : std::exchange(maybe_hidden_, {})) {
    if (layers_.at(key).shown > 0 || key == overlay_) continue;
    if (key == base_) base_.reset();
    const ElementSource& source =
        hidden.emplace_back(std::move(layers_.extract(key).mapped().source));
    keys_.erase({source.name, source.step});
  }
  return hidden;
}

const ElementSource* Array::only_source() const {
  for (const Layer& layer : layers_ | std::views::values) {
    if (layer.shown > 0) return layer.shown == volume_ && layer.is_exact ? &layer.source : nullptr;
  }
  return nullptr;
}

const ElementSource* Array::whole_source(const Dims& shape) const {
  const ElementSource* only = only_source();
  return only && only->shape.value_or(bounds_.hi) == shape ? only : nullptr;
}

}  // namespace hetstage::hdf5
