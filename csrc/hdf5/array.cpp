#include "hdf5/array.hpp"

#include "hdf5/ordinary.hpp"
#include "hdf5/space.hpp"

namespace hetstage::hdf5 {

Array::Array(std::string dtype, Source source)
    : dtype_(std::move(dtype)), sources_{std::move(source)}, put_to_(1) {}

Array::Array(const StoredArray& stored, Source overlay, bool only_writer)
    : dtype_(stored.dtype), sources_{stored.source, std::move(overlay)}, put_to_(2) {
  for (const Box& box : stored.boxes) lay(box, 0);
  if (only_writer && !stored.source.on_disk) closed_ = tiles_;
}

void Array::lay(const Box& box, std::size_t source) {
  if (box.empty()) return;
  bounds_ = std::exchange(empty_, false) ? box : hull(bounds_, box);
  tiles_.lay({box, source});
}

std::vector<Mosaic::Tile> Array::tiles() const {
  std::vector<Mosaic::Tile> all;
  if (empty_) return all;
  tiles_.find(bounds_, [&](const Mosaic::Tile& tile) { all.push_back(tile); });
  const auto is_first_owners = [&](const auto& tile) { return tile.owner == all.front().owner; };
  if (covers(lattice_of(bounds_)) && std::ranges::all_of(all, is_first_owners)) {
    return {{bounds_, all.front().owner}};
  }
  return all;
}

void Array::read(const Lattice& what, const Elements& to) const {
  std::vector<std::pair<Lattice, std::size_t>> parts;
  std::int64_t of_first_owner = 0;
  tiles_.find(what.bounds(), [&](const Mosaic::Tile& tile) {
    const auto part = what.within(tile.box);
    if (!part) return;
    parts.emplace_back(*part, tile.owner);
    if (tile.owner == parts.front().second) of_first_owner += part->volume();
  });
  if (of_first_owner == what.volume()) parts = {{what, parts.front().second}};
  for (const auto& [part, owner] : parts) {
    if (const auto& on_disk = sources_[owner].on_disk) {
      read_from_disk(*on_disk, part, moved(to, part.at));
    } else {
      get(sources_[owner], dtype_, part, moved(to, part.at));
    }
  }
}

void Array::write(const Box& box, const Elements& from, Loans* loans) {
  const auto& stored_shape = sources_.front().shape;
  const bool only_adds = closed_ && closed_->covered(lattice_of(box)) == 0 &&
                         (!stored_shape || Box::whole(*stored_shape).contains(box));
  const std::size_t source = only_adds ? 0 : sources_.size() - 1;
  if (loans) {
    loans->lend(sources_[source], dtype_, box, from);
  } else {
    put(sources_[source], dtype_, box, from);
  }
  put_to_[source] = true;
  lay(box, source);
}

void Array::each_slab(const std::function<void(const Box&, void*)>& visit) const {
  constexpr std::int64_t slab_bytes = 64 << 20;
  const auto size_bytes = element_bytes();
  std::vector<std::byte> slab;
  for (auto left = tiles(); !left.empty();) {
    Box box = left.back().box;
    if (box.volume() > std::max<std::int64_t>(1, slab_bytes / size_bytes)) {
      std::size_t axis = 0;
      while (box.hi[axis] - box.lo[axis] == 1) ++axis;
      box.hi[axis] = left.back().box.lo[axis] = (box.lo[axis] + box.hi[axis]) / 2;
      left.push_back({box});
      continue;
    }
    left.pop_back();
    slab.resize(box.volume() * size_bytes);
    read(lattice_of(box), dense(slab.data(), box.shape(), size_bytes));
    visit(box, slab.data());
  }
}

void Array::catch_up() {
  const Info info = info_on(sources_.back());
  for (std::int64_t block = 0; info && block < info->blocks; ++block) {
    const std::size_t ndim = info->ndim;
    Box box{dims_at(info->block_starts + block * ndim, ndim),
            dims_at(info->block_counts + block * ndim, ndim)};
    for (std::size_t axis = 0; axis < ndim; ++axis) box.hi[axis] += box.lo[axis];
    lay(box, sources_.size() - 1);
  }
}

void Array::cut(const std::optional<Box>& kept, Source next) {
  if (empty_ || (kept && kept->contains(bounds_))) return;
  const auto before = tiles();
  tiles_ = {};
  empty_ = true;
  for (const auto& [box, owner] : before) {
    if (kept) lay(intersection(box, *kept), owner);
  }
  closed_.reset();
  first_uncut_ = sources_.size();
  sources_.push_back(std::move(next));
  put_to_.push_back(false);
}

void Array::finish() {
  for (std::size_t source = 0; source < sources_.size(); ++source) {
    if (!put_to_[source] || (sources_[source].shape && covers(lattice_of(bounds_)) &&
                             bounds_ == Box::whole(*sources_[source].shape))) {
      continue;
    }
    must(hetstage_finish(stage(), sources_[source].name.c_str()));
  }
}

const Source* Array::whole_source(const Dims& shape) const {
  const auto all = tiles();
  const std::size_t owner = all.front().owner;
  const auto is_others = [&](const Mosaic::Tile& tile) { return tile.owner != owner; };
  if (owner < first_uncut_ || std::ranges::any_of(all, is_others)) return nullptr;
  return sources_[owner].shape.value_or(bounds_.hi) == shape ? &sources_[owner] : nullptr;
}

}  // namespace hetstage::hdf5
