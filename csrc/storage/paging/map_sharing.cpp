// Handing a map over to the kernel, and what a forked child gets of one.

#include <sys/mman.h>

#include "storage/paging/map_scopes.hpp"

namespace hetstage::paging {

Obstacle Map::obstacle_to(const Driver& driver) const {
  const FilePlace* place = driver.place();
  if (!place) return Obstacle::staged;
  if (sharing == Sharing::never) return Obstacle::unwanted;
  if (place->is_direct) return Obstacle::direct;
  return place->offset % page_bytes() == page_offset_ ? Obstacle::none : Obstacle::remapped;
}

Obstacle Map::obstacle() const {
  if (const Obstacle found = obstacle_to(driver()); found != Obstacle::none) return found;
  for (const auto& [id, backing] : backings_) {
    const bool elsewhere = backing.driver && backing.driver.get() != &driver();
    if (elsewhere && !carry_all_) return Obstacle::remapped;
  }
  for (const auto index : segments().resident(0, segments().size())) {
    if (segments()[index].write_pins > 0) return Obstacle::pinned;
  }
  return Obstacle::none;
}

std::vector<Map::Run> Map::runs() const {
  std::vector<Run> runs;
  for (std::size_t index = 0; index < segments().size(); ++index) {
    const auto backing = segments()[index].backing;
    if (runs.empty() || runs.back().backing != backing) runs.push_back({index, 0, backing});
    ++runs.back().count;
  }
  return runs;
}

/// Segments that have never been read or written show zeros, and would then show the file.
bool Map::masks_file_data(Lock& lock) {
  if (std::ranges::all_of(backings_,
                          [](const auto& backing) { return bool(backing.second.driver); })) {
    return false;
  }
  return std::ranges::any_of(runs(), [&](const Run& run) {
    if (backings_.at(run.backing).driver) return false;
    const BusyScope busy(*this, lock, 0, 0);
    return !driver().is_blank(bytes(run.first, run.count));
  });
}

Obstacle Map::share(Lock& lock) {
  if (is_shared()) return Obstacle::none;
  const FreezeScope freeze(*this, lock);
  if (const Obstacle found = obstacle(); found != Obstacle::none) return found;
  // From here on every store faults, waits, and then lands in the file.
  write_changes(lock, 0, segments().size(), carry_all_);
  carry_over(lock, 0, segments().size());
  if (masks_file_data(lock)) return Obstacle::masks_file_data;
  map_file();
  return Obstacle::none;
}

void Map::map_file() {
  const FilePlace& place = *driver().place();
  const auto map_at = [&](void* at, std::size_t size_bytes, int flags) {
    const int access = PROT_READ | (options.read_only ? 0 : PROT_WRITE);
    at = ::mmap(at, size_bytes, access, MAP_SHARED | flags, place.fd, place.offset - page_offset_);
    if (at != MAP_FAILED) return at;
    const int code = errno;
    fail(code, "cannot share the map of ", place.name, ": ", reason(code),
         ". Use a file system that has mmap.");
  };
  // A fixed mapping that the file system refuses may have removed what was there.
  ::munmap(map_at(nullptr, page_bytes(), 0), page_bytes());
  map_at(addresses_->data(), addresses_->size_bytes(), MAP_FIXED);
  ::madvise(addresses_->data(), addresses_->size_bytes(), MADV_DONTDUMP);
  trapped_.reset();
  forget_resident();
  for (const Run& run : runs()) {
    for (auto index = run.first; run.backing != 0 && index < run.first + run.count; ++index) {
      segments()[index].backing = 0;
    }
  }
  reads_ = true;
  carry_all_ = false;
  reset_backings(backings_.at(target_).driver);
}

void Map::unshare() {
  addresses_->seal();
  trapped_ = trap_->trap_pages(*addresses_, !options.read_only);
}

void Map::sync_shared(Lock& lock, Range range, bool evict) {
  const Range part = pages(first_of(range), end_of(range) - first_of(range));
  const BusyScope busy(*this, lock, 0, 0);
  if (!options.read_only) driver().flush();
  if (evict) ::madvise(addresses_->data() + part.start, part.size, MADV_DONTNEED);
}

Map::ForkState Map::prepare_fork(Lock& lock) {
  std::string failure;
  try {
    if (!is_inherited_ && share(lock) != Obstacle::none) {
      write_changes(lock, 0, segments().size(), false);
    }
  } catch (const OsError& error) {
    failure = text("the parent could not write its changes before it forked: ", error.what());
  }
  ForkState left{.base = addresses_->data(),
                 .size_bytes = size_bytes_,
                 .page_offset = page_offset_,
                 .options = options,
                 .is_shared = is_shared(),
                 .failure = failure.empty() ? unreadable_ : failure,
                 .target = target_};
  if (!is_shared()) left.runs = runs();
  const auto backings = backings_;
  const BusyScope busy(*this, lock, 0, 0);
  for (const auto& [id, backing] : backings) {
    if (!left.is_shared || id == target_)
      left.drivers[id] = backing.driver ? backing.driver->copy() : nullptr;
  }
  return left;
}

Map::Map(ProcessState& process, Trap* trap, const ForkState& left)
    : options(left.options),
      sharing(left.is_shared ? Sharing::when_needed : Sharing::never),
      process_(process),
      trap_(trap),
      size_bytes_(left.size_bytes),
      page_offset_(left.page_offset),
      is_inherited_(!left.is_shared),
      unreadable_(left.failure),
      addresses_(std::make_unique<Addresses>(page_offset_ + size_bytes_, left.base)),
      segments_(std::make_unique<Segments>(end_of({0, size_bytes_}), options.ptype)),
      target_(left.target) {
  for (const auto& [id, driver] : left.drivers) backings_[id] = {driver};
  for (const Run& run : left.runs) {
    backings_.at(run.backing).segments += run.count;
    for (auto index = run.first; run.backing != 0 && index < run.first + run.count; ++index) {
      segments()[index].backing = run.backing;
    }
  }
  left.is_shared ? map_file() : unshare();
}

void Map::check_own() const {
  if (!is_inherited_) return;
  fail(EPERM, "a forked child cannot change its parent's map, which is not shared",
       on_file() ? "" : ", as it is of a staged variable", ". Make a map in the child.");
}

}  // namespace hetstage::paging
