#include "storage/paging/map.hpp"

#include <cstring>
#include <deque>

#include "storage/paging/drivers/differences.hpp"
#include "storage/paging/map_scopes.hpp"

namespace hetstage::paging {
namespace {

constexpr std::size_t max_bulk_bytes = 8 << 20;
/// The map keeps what a sync writes, so a second copy in the page cache would double its memory.
/// Long writes are dropped from the cache, except for this much, which keeps the disk busy.
constexpr std::size_t max_cached_bytes = 24 << 20;
constexpr std::size_t long_write_bytes = 1 << 20;

}  // namespace

Map::Map(ProcessState& process, Trap& trap, std::size_t size_bytes, std::shared_ptr<Driver> driver,
         const ummap_options& options, Sharing sharing, bool bulk_sync)
    : options(options),
      sharing(sharing),
      process_(process),
      trap_(&trap),
      size_bytes_(size_bytes),
      page_offset_(driver->is_file() && sharing != Sharing::never
                       ? driver->place()->offset % page_bytes()
                       : 0),
      bulk_sync_(bulk_sync),
      reads_(!options.skip_read),
      addresses_(std::make_unique<Addresses>(page_offset_ + size_bytes)),
      trapped_(trap.trap_pages(*addresses_, !options.read_only)),
      segments_(std::make_unique<Segments>(end_of({0, size_bytes}), options.ptype)),
      carry_all_(!reads_ && !driver->is_file()) {
  reset_backings(std::move(driver));
}

void Map::reset_backings(std::shared_ptr<Driver> driver) {
  backings_ = {{0, {reads_ ? driver : nullptr, segments().size()}}, {1, {driver}}};
  target_ = 1;
}

Range Map::bytes(std::size_t first, std::size_t count) const {
  const auto start = std::max(first * options.seg_size, page_offset_) - page_offset_;
  return {start, std::min((first + count) * options.seg_size - page_offset_, size_bytes_) - start};
}

Range Map::pages(std::size_t first, std::size_t count) const {
  const auto start = first * options.seg_size;
  return {start, round_up(page_offset_ + bytes(first, count).end(), page_bytes()) - start};
}

void Map::set_state(std::size_t index, State state, bool touched) {
  const int change = (state != State::absent) - (segments()[index].state != State::absent);
  segments_->set_state(index, state, touched);
  if (state != State::dirty) drop_original(index);
  if (change == 0) return;
  count_resident(change * pages(index).size);
  if (options.mechanism == UMMAP_MPROTECT) process_.protected_segments += change;
}

void Map::count_resident(std::ptrdiff_t change_bytes) {
  counts.resident_bytes += change_bytes;
  counts.peak_bytes = std::max(counts.peak_bytes, counts.resident_bytes);
  process_.resident_bytes += change_bytes;
  process_.budget->publish(process_.resident_bytes);
}

/// Whether only the changed elements of a segment are written back. Any other process may write
/// the rest meanwhile: one on another host, or one that uses `mmap` or `write` and so is not in
/// the registry.
bool Map::merges(std::size_t index) const {
  return sharing != Sharing::never &&
         backings_.at(segments()[index].backing).driver.get() == &driver();
}

/// The segment is clean, and so write-protected.
void Map::keep_original(Lock& lock, std::size_t index) {
  const std::byte* const now = data() + bytes(index).start;
  const std::size_t size = bytes(index).size;
  std::optional<Pages> copy;
  {
    const BusyScope busy(*this, lock, index, 1);
    if (*now != std::byte{} || std::memcmp(now, now + 1, size - 1) != 0) {
      std::memcpy(copy.emplace(pages(index).size, MAP_POPULATE).data(), now, size);
    }
  }
  if (!copy && !zeros_) zeros_.emplace(options.seg_size);
  if (copy) count_resident(copy->size());
  originals_.emplace(index, std::move(copy));
}

void Map::drop_original(std::size_t index) {
  const auto entry = originals_.extract(index);
  if (entry && entry.mapped()) count_resident(-entry.mapped()->size());
}

std::size_t Map::growth_bytes(std::size_t index, bool write) const {
  const State state = segments()[index].state;
  const int copies = (state == State::absent) + (write && state != State::dirty && merges(index));
  return copies * pages(index).size;
}

void Map::open(Lock& lock, std::size_t index, bool write) {
  const Segment& segment = segments()[index];
  const bool keeps_original = write && segment.state != State::dirty && merges(index);
  if (segment.state == State::absent) {
    load(lock, index, write && !keeps_original);
    if (!keeps_original) return;
  }
  if (segment.state == State::hidden) {
    {
      const BusyScope busy(*this, lock, index, 1);
      trapped_->show(pages(index));
    }
    set_state(index, State::clean, true);
  }
  if (!write) return;
  if (keeps_original) keep_original(lock, index);
  // Even if it is dirty: a write-back that failed has left it protected.
  set_state(index, State::dirty, true);
  const BusyScope busy(*this, lock, index, 1);

  trapped_->unprotect(pages(index));
}

void Map::load(Lock& lock, std::size_t index, bool write) {
  const auto driver = backings_.at(segments()[index].backing).driver;
  const Range range = bytes(index);
  const auto page_offset = index == 0 ? page_offset_ : 0;
  if (!unreadable_.empty()) fail(EIO, unreadable_);

  set_state(index, write ? State::dirty : State::clean);
  try {
    BusyScope busy(*this, lock, index, 1);
    if (!driver) return trapped_->fill(pages(index), nullptr, write);
    const auto read_pieces = [&](const Contents::Take& take) {
      const auto take_pages = [&](Range piece, const std::byte* data) {
        const auto before = piece.start == 0 ? page_offset_ : 0;
        take({page_offset_ + piece.start - before, before + piece.size}, data - before);
      };
      busy.read(driver.get(), range, 1, take_pages, page_offset);
    };
    const Contents contents{[&](std::byte* to) { driver->read(range, to + page_offset); },
                            read_pieces};
    trapped_->fill(pages(index), &contents, write);
  } catch (...) {
    free(lock, index);
    throw;
  }
  counts.read_bytes += range.size;
}

void Map::pin(std::size_t index, bool write, int change) {
  Segment& segment = segments()[index];
  const bool was_pinned = segment.pins > 0;
  segment.pins += change;
  if (write) segment.write_pins += change;
  const std::size_t difference = ((segment.pins > 0) - was_pinned) * pages(index).size;
  counts.pinned_bytes += difference;
  process_.pinned_bytes += difference;
}

/// The segments are resident and not busy, and either all merge or none does. One that is pinned
/// for writing comes alone: the kernel or a network card may be storing into it, so it is never
/// protected, and stays dirty.
void Map::write_back(Lock& lock, std::size_t first, std::size_t count) {
  check_own();
  const auto driver = backings_.at(target_).driver;
  const bool cleans = segments()[first].write_pins == 0;
  Differences differences{.element_bytes = driver->element_bytes()};
  for (auto index = first; index < first + count; ++index) {
    if (!merges(index)) drop_original(index);
    if (!originals_.contains(index)) continue;
    const auto& original = originals_.at(index);
    differences.segments.push_back(
        {bytes(index), (original ? original : zeros_)->data(), data() + bytes(index).start});
  }
  std::optional<Pages> snapshot;  // Of a pinned segment. It is the original from now on.
  {
    const BusyScope busy(*this, lock, first, count);
    const Range range = bytes(first, count);
    if (cleans) {
      trapped_->protect(pages(first, count));
    } else if (sharing != Sharing::never) {
      std::memcpy(snapshot.emplace(pages(first).size).data(), data() + range.start, range.size);
      for (auto& segment : differences.segments) segment.now = snapshot->data();
    }
    if (differences.segments.empty()) {
      driver->write(range, snapshot ? snapshot->data() : data() + range.start);
    } else {
      write_differences(*driver, differences);
    }
  }
  if (snapshot) {
    drop_original(first);
    count_resident(snapshot->size());
    originals_.emplace(first, std::move(snapshot));
  }
  note_written(first, count);
  for (auto index = first; cleans && index < first + count; ++index) set_state(index, State::clean);
}

/// Copies a segment from its backing to `to`. It is neither dirty nor busy, so the backing is up to
/// date.
void Map::copy_over(Lock& lock, std::size_t index, Driver& to) {
  const auto from = backings_.at(segments()[index].backing).driver;
  if (from) counts.read_bytes += bytes(index).size;
  BusyScope(*this, lock, index, 1)
      .read(from.get(), bytes(index), to.unit_bytes(),
            [&](Range piece, const std::byte* data) { to.write(piece, data); });
}

void Map::note_written(std::size_t first, std::size_t count) {
  Backing& target = backings_.at(target_);
  target.unflushed = true;
  target.segments += count;
  for (auto index = first; index < first + count; ++index) {
    const auto old = backings_.find(std::exchange(segments()[index].backing, target_));
    if (--old->second.segments == 0) backings_.erase(old);
  }
  counts.written_bytes += bytes(first, count).size;
  ++counts.writes;
}

void Map::free(Lock& lock, std::size_t index) {
  {
    const BusyScope busy(*this, lock, index, 1);
    trapped_->discard(pages(index));
  }
  set_state(index, State::absent);
}

std::optional<std::size_t> Map::victim(const Segments::InUse& held) const {
  if (frozen_) return std::nullopt;
  return segments().victim(held, Clock::now() < next_write_);
}

void Map::evict(Lock& lock, std::size_t index) {
  try {
    if (segments()[index].state == State::dirty) write_back(lock, index, 1);
  } catch (const OsError& error) {
    return warn(error);
  }
  free(lock, index);
  ++counts.evictions;
}

bool Map::prepare_eviction(Lock& lock, const Segments::InUse& held) {
  if (closed() || frozen_ || Clock::now() < next_write_) return false;
  const auto index = segments().next_to_prepare(held);
  if (!index) return false;
  try {
    if (segments()[*index].state == State::dirty) write_back(lock, *index, 1);
  } catch (const OsError& error) {
    warn(error);
    return false;
  }
  if (options.ptype != UMMAP_PTYPE_LRU) return true;
  {
    const BusyScope busy(*this, lock, *index, 1);
    trapped_->hide(pages(*index));
  }
  set_state(*index, State::hidden);
  return true;
}

void Map::warn(const std::exception& error) {
  next_write_ = Clock::now() + std::chrono::seconds(1);
  if (std::exchange(warned_, true)) return;
  print_warning(text(error.what(), " Until then, changes stay in memory, beyond any limit."));
}

void Map::await(Lock& lock, std::size_t index) {
  process_.changed.wait(lock, [&] { return !segments()[index].busy; });
}

/// Writes the dirty segments. With `carries`, also the clean ones that the target lacks: memory is
/// their fastest source, and the only one if their backing has failed.
void Map::write_changes(Lock& lock, std::size_t first, std::size_t end, bool carries) {
  const auto is_due = [&](std::size_t index) {
    const Segment& segment = segments()[index];
    return segment.state == State::dirty ||
           (carries && segment.state == State::clean && segment.backing != target_);
  };
  // Segments of remote storage merge one by one, so that more of them need no `update`.
  const auto merging = [&](std::size_t index) {
    return originals_.contains(index) && merges(index);
  };
  const auto joins = [&](std::size_t index, std::size_t leader) {
    return is_due(index) && !segments()[index].busy && segments()[index].write_pins == 0 &&
           merging(index) == merging(leader) && !(merging(index) && this->driver().is_remote());
  };
  const std::size_t most = bulk_sync_ ? max_bulk_bytes / options.seg_size : 1;
  const auto driver = backings_.at(target_).driver;
  std::deque<Range> cached;
  std::size_t cached_bytes = 0;
  std::size_t done = 0;
  for (const auto index : segments().resident(first, end)) {
    if (index < done || !is_due(index)) continue;
    await(lock, index);
    if (!is_due(index)) continue;
    done = index + 1;
    while (joins(index, index) && done < end && done - index < most && joins(done, index)) ++done;
    write_back(lock, index, done - index);
    if (bytes(index, done - index).size < long_write_bytes) continue;
    cached_bytes += cached.emplace_back(bytes(index, done - index)).size;
    for (; cached_bytes > max_cached_bytes && cached.size() > 1; cached.pop_front()) {
      const BusyScope busy(*this, lock, 0, 0);
      driver->uncache(cached.front());
      cached_bytes -= cached.front().size;
    }
  }
}

void Map::carry_over(Lock& lock, std::size_t first, std::size_t end) {
  for (auto index = first; carry_all_ && backings_.size() > 1 && index < end; ++index) {
    await(lock, index);
    if (segments()[index].backing == target_) continue;
    if (segments()[index].state == State::dirty) {
      write_back(lock, index, 1);
    } else {
      copy_over(lock, index, *backings_.at(target_).driver);
      note_written(index, 1);
    }
  }
}

void Map::flush(Lock& lock, bool completes) {
  // Earlier backings may have unflushed evictions too. An eviction may erase one while the lock is
  // released, hence the lookups by id.
  for (auto backing = backings_.begin(); backing != backings_.end();) {
    const auto id = backing->first;
    if (backing->second.unflushed && (completes || backing->second.driver->is_file())) {
      backing->second.unflushed = false;
      try {
        const auto driver = backing->second.driver;
        const BusyScope busy(*this, lock, 0, 0);
        driver->flush();
      } catch (...) {
        if (backings_.contains(id)) backings_.at(id).unflushed = true;
        throw;
      }
    }
    backing = backings_.upper_bound(id);
  }
  warned_ = false;
  next_write_ = {};
}

void Map::sync_in_background(Lock& lock) {
  if (is_shared()) return sync_shared(lock, {0, size_bytes_}, false);
  write_changes(lock, 0, segments().size(), carry_all_ && on_file());
  if (on_file()) carry_over(lock, 0, segments().size());
  flush(lock, false);
}

void Map::sync(Lock& lock, Range range, bool evict) {
  if (is_shared()) return sync_shared(lock, range, evict);
  const auto first = first_of(range);
  const auto end = end_of(range);
  write_changes(lock, first, end, carry_all_);
  carry_over(lock, first, end);
  flush(lock, end == segments().size());
  if (!evict) return;
  for (const auto index : segments().resident(first, end)) {
    await(lock, index);
    const Segment& segment = segments()[index];
    if (segment.state != State::absent && segment.pins == 0) this->evict(lock, index);
  }
}

void Map::discard(Lock& lock) {
  const FreezeScope freeze(*this, lock);
  carry_all_ = false;
  // A new step that evictions have partly put must not be completed by a later sync.
  for (auto& [id, backing] : backings_)
    backing.unflushed = backing.unflushed && backing.driver->is_file();
  for (const auto index : segments().resident(0, segments().size())) {
    if (segments()[index].pins == 0) free(lock, index);
  }
}

/// Only updates the states, for when the pages are unmapped all at once.
void Map::forget_resident() {
  for (const auto index : segments().resident(0, segments().size())) {
    set_state(index, State::absent);
  }
}

void Map::close(Lock& lock) {
  const FreezeScope freeze(*this, lock);
  {
    // Closes the drivers now: a thread that has served a fault may keep the map alive a little
    // longer.
    const BusyScope busy(*this, lock, 0, 0);
    backings_.clear();
  }
  forget_resident();
  process_.pinned_bytes -= std::exchange(counts.pinned_bytes, 0);
  trapped_.reset();
  addresses_.reset();
  registration.reset();
  closing.notify_all();
}

}  // namespace hetstage::paging
