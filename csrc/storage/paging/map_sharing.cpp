// Handing a map over to the kernel, and what a forked child gets of one.

#include <sys/mman.h>

#include "storage/paging/map_scopes.hpp"

namespace hetstage::paging {

Obstacle Map::obstacle_to(const Driver& driver) const {
  const FilePlace* place = driver.place();
  if (!place) return Obstacle::staged;
  if (sharing == Sharing::never) return Obstacle::unwanted;
  if (place->is_direct) return Obstacle::direct;
  return place->offset % page_bytes() == lead_ ? Obstacle::none : Obstacle::remapped;
}

Obstacle Map::obstacle() const {
  if (const Obstacle found = obstacle_to(driver()); found != Obstacle::none) return found;
  for (const auto& [id, home] : homes_) {
    const bool elsewhere = home.driver && home.driver.get() != &driver();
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
    const auto home = segments()[index].home;
    if (runs.empty() || runs.back().home != home) runs.push_back({index, 0, home});
    ++runs.back().count;
  }
  return runs;
}

/// Segments that have never been read or written show zeros, and would then show the file.
bool Map::hides_old_bytes(Lock& lock) {
  if (std::ranges::all_of(homes_, [](const auto& home) { return bool(home.second.driver); })) {
    return false;
  }
  return std::ranges::any_of(runs(), [&](const Run& run) {
    if (homes_.at(run.home).driver) return false;
    const Work work(*this, lock, 0, 0);
    return !driver().is_blank(bytes(run.first, run.count));
  });
}

Obstacle Map::share(Lock& lock) {
  if (is_shared()) return Obstacle::none;
  const Freeze freeze(*this, lock);
  if (const Obstacle found = obstacle(); found != Obstacle::none) return found;
  // From here on every store faults, waits, and then lands in the file.
  write_changes(lock, 0, segments().size(), carry_all_);
  carry_over(lock, 0, segments().size());
  if (hides_old_bytes(lock)) return Obstacle::hides_old_bytes;
  map_file();
  return Obstacle::none;
}

void Map::map_file() {
  const FilePlace& place = *driver().place();
  const auto map_at = [&](void* at, std::size_t size_bytes, int flags) {
    const int access = PROT_READ | (options.read_only ? 0 : PROT_WRITE);
    at = ::mmap(at, size_bytes, access, MAP_SHARED | flags, place.fd, place.offset - lead_);
    if (at != MAP_FAILED) return at;
    const int code = errno;
    fail(code, "cannot share the map of ", place.name, ": ", reason(code),
         ". Use a file system that has mmap.");
  };
  // A fixed mapping that the file system refuses may have removed what was there.
  ::munmap(map_at(nullptr, page_bytes(), 0), page_bytes());
  map_at(addresses_->data(), addresses_->size_bytes(), MAP_FIXED);
  ::madvise(addresses_->data(), addresses_->size_bytes(), MADV_DONTDUMP);
  space_.reset();
  forget_resident();
  for (const Run& run : runs()) {
    for (auto index = run.first; run.home != 0 && index < run.first + run.count; ++index) {
      segments()[index].home = 0;
    }
  }
  reads_ = true;
  carry_all_ = false;
  start_over(homes_.at(target_).driver);
}

void Map::unshare() {
  addresses_->seal();
  space_ = trap_->make_space(*addresses_, !options.read_only);
}

void Map::sync_shared(Lock& lock, Range range, bool evict) {
  const Range part = pages(first_of(range), end_of(range) - first_of(range));
  const Work work(*this, lock, 0, 0);
  if (!options.read_only) driver().flush();
  if (evict) ::madvise(addresses_->data() + part.start, part.size, MADV_DONTNEED);
}

Map::Inheritance Map::bequeath(Lock& lock) {
  std::string failure;
  try {
    if (!is_inherited_ && share(lock) != Obstacle::none) {
      write_changes(lock, 0, segments().size(), false);
    }
  } catch (const Failure& error) {
    failure = text("the parent could not write its changes before it forked: ", error.what());
  }
  Inheritance left{.base = addresses_->data(),
                   .size_bytes = size_bytes_,
                   .lead = lead_,
                   .options = options,
                   .is_shared = is_shared(),
                   .failure = failure.empty() ? unreadable_ : failure,
                   .target = target_};
  if (!is_shared()) left.runs = runs();
  const auto homes = homes_;
  const Work work(*this, lock, 0, 0);
  for (const auto& [id, home] : homes) {
    if (!left.is_shared || id == target_)
      left.drivers[id] = home.driver ? home.driver->copy() : nullptr;
  }
  return left;
}

Map::Map(Commons& commons, Trap* trap, const Inheritance& left)
    : options(left.options),
      sharing(left.is_shared ? Sharing::when_needed : Sharing::never),
      commons_(commons),
      trap_(trap),
      size_bytes_(left.size_bytes),
      lead_(left.lead),
      is_inherited_(!left.is_shared),
      unreadable_(left.failure),
      addresses_(std::make_unique<Addresses>(lead_ + size_bytes_, left.base)),
      segments_(std::make_unique<Segments>(end_of({0, size_bytes_}), options.ptype)),
      target_(left.target) {
  for (const auto& [id, driver] : left.drivers) homes_[id] = {driver};
  for (const Run& run : left.runs) {
    homes_.at(run.home).segments += run.count;
    for (auto index = run.first; run.home != 0 && index < run.first + run.count; ++index) {
      segments()[index].home = run.home;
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
