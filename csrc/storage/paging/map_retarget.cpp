// Giving a map other storage. Every segment records its backing, so no data has to move at once.

#include "storage/paging/map_scopes.hpp"

namespace hetstage::paging {

void Map::retarget(Lock& lock, Trap& trap, std::size_t size_bytes, std::shared_ptr<Driver> driver,
                   int carry, bool sync) {
  const FreezeScope freeze(*this, lock);
  const bool keep = carry != UMMAP_CARRY_NONE;
  if (counts.pinned_bytes > 0 && (!keep || size_bytes != size_bytes_)) {
    fail(EBUSY, "the map's size or contents cannot change while it is pinned. Unpin it first.");
  }
  if (counts.pinned_bytes > 0 && is_shared()) {
    fail(EBUSY, "a shared map cannot be remapped while it is pinned. Unpin it first.");
  }
  if (page_offset_ % driver->unit_bytes() != 0) {
    fail(EINVAL, "the map's first offset is no multiple of the ", driver->unit_bytes(),
         " bytes in which the new storage is written. Start at one that is, or make a map that is "
         "never shared.");
  }
  if (sync) this->sync(lock, {0, size_bytes_}, false);
  for (const auto& [id, backing] : backings_) {
    if (keep && backing.driver && driver->collides_with(*backing.driver)) {
      fail(EINVAL, "the new place overlaps one that the map still uses, and would overwrite it. ",
           "Use the same place, or one apart from it.");
    }
  }
  {
    const BusyScope busy(*this, lock, 0, 0);
    driver->reserve_space();
  }
  trap_ = &trap;
  if (is_shared() && size_bytes == size_bytes_) unshare();
  if (size_bytes != size_bytes_) {
    resize(lock, size_bytes, driver, keep);
  } else if (!keep) {
    auto fresh = std::make_unique<Segments>(segments().size(), options.ptype);
    for (const auto index : segments().resident(0, segments().size())) free(lock, index);
    segments_ = std::move(fresh);
  } else {
    if (backings_.at(target_).segments == 0) backings_.erase(target_);
    backings_[++target_] = {driver};
  }
  if (!keep) {
    reads_ = true;
    reset_backings(driver);
  }
  carry_all_ = carry == UMMAP_CARRY_ALL;
  warned_ = false;
  next_write_ = {};
}

/// The map moves to new addresses with nothing in memory. It changes only when nothing can fail.
void Map::resize(Lock& lock, std::size_t size_bytes, std::shared_ptr<Driver> driver, bool keep) {
  auto addresses = std::make_unique<Addresses>(page_offset_ + size_bytes);
  auto trapped = trap_->trap_pages(*addresses, !options.read_only);
  auto fresh = std::make_unique<Segments>(end_of({0, size_bytes}), options.ptype);
  const std::uint32_t beyond = target_ + 1;
  const std::uint32_t target = target_ + 2;
  std::map<std::uint32_t, Backing> backings{{target, {driver, 0, true}}};

  const auto new_backing = [&](std::size_t index) {
    if (index >= segments().size()) return beyond;
    const Segment& segment = segments()[index];
    const Range was = bytes(index);
    const auto size =
        std::min((index + 1) * options.seg_size - page_offset_, size_bytes) - was.start;
    const Range kept{was.start, std::min(was.size, size)};
    const bool dirty = segment.state == State::dirty;
    const bool grows = size > was.size && (dirty || backings_.at(segment.backing).driver);
    if (!dirty && !grows) return segment.backing;
    if (kept.size % driver->unit_bytes() != 0) {
      fail(EINVAL, "the map's present size is no whole number of the new storage's elements.");
    }
    if (!dirty) copy_over(lock, index, *driver);
    counts.written_bytes += kept.size;
    BusyScope busy(*this, lock, index, 1);
    if (dirty) driver->write(kept, data() + kept.start);
    if (grows && (!reads_ || !driver->is_file())) {
      busy.read(nullptr, {kept.end(), size - kept.size}, driver->unit_bytes(),
                [&](Range piece, const std::byte* zeros) { driver->write(piece, zeros); });
    }
    return target;
  };
  for (std::size_t index = 0; keep && index < fresh->size(); ++index) {
    const auto id = (*fresh)[index].backing = new_backing(index);
    if (!backings.contains(id)) {
      backings[id] =
          id != beyond ? backings_.at(id) : Backing{reads_ && driver->is_file() ? driver : nullptr};
      backings[id].segments = 0;
    }
    ++backings[id].segments;
  }

  forget_resident();
  trapped_ = std::move(trapped);
  addresses_ = std::move(addresses);
  segments_ = std::move(fresh);
  size_bytes_ = size_bytes;
  backings_ = std::move(backings);
  target_ = target;
}

Range Map::next_written(std::size_t from) const {
  const auto written = [&](std::size_t index) { return segments()[index].backing == target_; };
  if (from >= size_bytes_) return {size_bytes_, 0};
  if (is_shared()) return {from, options.read_only ? 0 : size_bytes_ - from};
  auto first = first_of({from, 1});
  while (first < segments().size() && !written(first)) ++first;
  auto end = first;
  while (end < segments().size() && written(end)) ++end;
  if (end == first) return {size_bytes_, 0};
  const Range run = bytes(first, end - first);
  const auto start = std::max(from, run.start);
  return {start, run.end() - start};
}

}  // namespace hetstage::paging
