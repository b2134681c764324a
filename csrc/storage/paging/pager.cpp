#include "storage/paging/pager.hpp"

#include <sysexits.h>

#include <fstream>

#include "storage/paging/termination.hpp"

namespace hetstage::paging {
namespace {

std::atomic<Pager*> current = nullptr;
bool is_forked = false;

/// Each resident segment of a map by mprotect can cost two mappings. They get half of all.
std::size_t most_protected_segments() {
  std::size_t mappings;
  return (std::ifstream("/proc/sys/vm/max_map_count") >> mappings ? mappings : 65530) / 4;
}

/// A load or store cannot fail, and to let it go on would be to make up data.
[[noreturn]] void give_up(const std::exception& error) {
  complain(text(error.what(), " A touch of the map cannot be served, so the process ends."));
  ::_exit(EX_IOERR);
}

/// A store cannot fail, so it lands in the child's own memory. The signal ends a program that does
/// not handle it. In Python it raises, since a pool would wait for ever for a worker that had died.
void refuse_store(Map& map, pid_t thread) try { map.check_own(); } catch (const Failure& error) {
  complain(error.what());
  ::syscall(SYS_tgkill, ::getpid(), thread, SIGIO);
}

}  // namespace

Pager::Pager() : most_protected_segments_(most_protected_segments()) {}

bool Pager::exists() { return current != nullptr; }

/// The parent's pager may be halfway through anything, so it is left to lie.
void Pager::abandon() {
  is_forked = true;
  if (const Pager* parents = current.exchange(nullptr)) {
    for (Trap* trap : {parents->userfaultfd_, parents->mprotect_}) {
      if (trap) trap->abandon();
    }
  }
}

Pager& Pager::instance() {
  if (!current) {
    std::unique_ptr<Pager> fresh(new Pager);
    if (Pager* none = nullptr; current.compare_exchange_strong(none, fresh.get())) fresh.release();
  }
  return *current;
}

Trap& Pager::trap_for(int& mechanism) {
  const auto resolver = std::bind_front(&Pager::resolve, this);
  if (mechanism != UMMAP_MPROTECT) {
    try {
      if (!userfaultfd_) userfaultfd_ = start_userfaultfd(resolver);
      mechanism = UMMAP_USERFAULTFD;
      return *userfaultfd_;
    } catch (const Failure&) {
      if (mechanism == UMMAP_USERFAULTFD) throw;
    }
  }
  if (!mprotect_) mprotect_ = start_mprotect(resolver);
  mprotect_->rearm();
  mechanism = UMMAP_MPROTECT;
  return *mprotect_;
}

std::byte* Pager::open(std::size_t size_bytes, std::shared_ptr<Driver> driver,
                       ummap_options options, std::uint32_t flags, const Settings& settings) {
  // A worker may end without a word, and what it has reported done should be there to read.
  const bool is_writing_worker = (is_forked || (flags & UMMAP_WORKER)) && !options.read_only;
  const bool fits = size_bytes <= std::min(options.limit, settings.node_limit_bytes);
  const bool at_once =
      (flags & UMMAP_SHARED) || (is_writing_worker && fits && !driver->is_remote());
  const Sharing sharing = flags & UMMAP_PRIVATE ? Sharing::never
                          : at_once             ? Sharing::at_once
                                                : Sharing::when_needed;

  Lock lock(commons_.mutex);
  Trap& trap = trap_for(options.mechanism);
  const auto map = std::make_shared<Map>(commons_, trap, size_bytes, driver, options, sharing,
                                         settings.bulk_sync);
  lock.unlock();
  map->registration = enter(*map, *driver, size_bytes, map->obstacle_to(*driver), nullptr);
  lock.lock();
  if (map->registration && map->registration->has_company()) map->map_file();
  if (sharing == Sharing::at_once) {
    const Obstacle obstacle = share(lock, *map);
    if (obstacle != Obstacle::none && (flags & UMMAP_SHARED)) {
      fail(EINVAL, "the map cannot be shared, as it ", words_for(obstacle),
           ". Change one or the other.");
    }
  }
  try {
    join(settings);
    await_requests(*map);
    if (is_writing_worker) before_termination([] { instance().prepare_to_exit(); });
    if (options.flush_interval > 0 && !options.read_only) {
      quiet_thread(std::bind_front(&Pager::flush_now_and_then, this, map)).detach();
    }
  } catch (...) {
    leave_if_idle();
    throw;
  }
  maps_[map->addresses().data()] = map;
  return map->data();
}

void Pager::join(const Settings& settings) {
  if (commons_.ledger) return;
  commons_.ledger = std::make_shared<Ledger>(settings);
  quiet_thread(std::bind_front(&Pager::yield_to_others, this, commons_.ledger)).detach();
}

/// A forked child takes no share of the node's limit until it needs one.
Ledger& Pager::ledger() {
  if (!commons_.ledger) join(Settings::from_environment());
  return *commons_.ledger;
}

std::shared_ptr<Map> Pager::find(const void* address) const {
  auto above = maps_.upper_bound(static_cast<const std::byte*>(address));
  if (above == maps_.begin()) return nullptr;
  const auto& [base, map] = *--above;
  return address < base + map->addresses().size_bytes() ? map : nullptr;
}

Pager::Claim Pager::claim(const void* address) {
  Claim claim{.lock = Lock(commons_.mutex)};
  if (mprotect_) mprotect_->rearm();
  if ((claim.map = find(address))) {
    claim.lock.unlock();
    claim.calls = Lock(claim.map->calls);
    claim.lock.lock();
  }
  if (!claim.map || find(address) != claim.map) {
    fail(EINVAL, "no map of this process has the address ", address,
         ". It has been unmapped, or was never mapped.");
  }
  claim.position = static_cast<const std::byte*>(address) - claim.map->data();
  return claim;
}

Range Pager::Claim::range(std::size_t size_bytes) const {
  if (size_bytes == 0 || size_bytes > map->size_bytes() ||
      position > map->size_bytes() - size_bytes) {
    fail(EINVAL, "a map of ", map->size_bytes(), " bytes has no range of ", size_bytes,
         " from byte ", position, ". Name at least one byte, and none past its end.");
  }
  return {position, size_bytes};
}

void Pager::retarget(Claim& claim, std::size_t size_bytes, std::shared_ptr<Driver> driver,
                     int carry, bool sync) {
  Map& map = *claim.map;
  map.check_own();
  const Obstacle obstacle =
      carry == UMMAP_CARRY_CHANGES ? Obstacle::remapped : map.obstacle_to(*driver);
  const auto old = map.registration;
  // Those whom it waits for may be waiting for this map.
  claim.lock.unlock();
  claim.calls.unlock();
  const auto registration = enter(map, *driver, size_bytes, obstacle, old.get());
  claim.calls.lock();
  claim.lock.lock();
  if (map.closed()) fail(EINVAL, "the map has been unmapped meanwhile.");

  // While userfaultfd takes a shared map's addresses back, only SIGSEGV can hold up their touches.
  int mechanism = UMMAP_MPROTECT;
  if (map.is_shared()) trap_for(mechanism);
  mechanism = map.options.mechanism;
  const std::byte* before = map.addresses().data();
  map.retarget(claim.lock, trap_for(mechanism), size_bytes, std::move(driver), carry, sync);
  auto entry = maps_.extract(before);
  entry.key() = map.addresses().data();
  maps_.insert(std::move(entry));
  map.registration = registration;
  if (is_forked && !map.options.read_only) before_termination([] { instance().prepare_to_exit(); });

  const bool must_share = registration && registration->has_company();
  Obstacle found = Obstacle::failed;
  const AtExit settle([&] {
    if (must_share) registration->answer(found);
  });
  if (must_share || (map.sharing == Sharing::at_once && carry == UMMAP_CARRY_NONE))
    found = share(claim.lock, map);
  await_requests(map);
  if (must_share && found != Obstacle::none) {
    fail(EBUSY, "another map has the new storage's bytes, and this one cannot be shared, as it ",
         words_for(found), ". Remap it to other bytes before you sync it.");
  }
}

void Pager::pin(Claim& claim, Range range, bool write) {
  Map& map = *claim.map;
  if (write && map.options.read_only) fail(EACCES, "the map is read-only. Pin it for reading.");
  if (write) map.check_own();
  const auto first = map.first_of(range);
  const auto end = map.end_of(range);
  std::size_t more = 0;
  for (auto index = first; index < end; ++index) {
    if (map.segments()[index].pins == 0) more += map.pages(index).size;
  }
  const auto check = [&](std::size_t pinned, std::size_t limit, const char* which) {
    if (more == 0 || map.is_shared() || pinned + more <= limit) return;
    fail(ENOMEM, size_text(pinned + more), " would be pinned, but ", which, " is ",
         size_text(limit), ". Pin a part at a time, or raise the limit.");
  };
  check(map.counts.pinned_bytes, map.options.limit, "the map's limit");
  if (commons_.pinned_bytes + more > ledger().ceiling_bytes()) ledger().forget_the_dead();
  check(commons_.pinned_bytes, ledger().ceiling_bytes(), "this process' share of UMMAP_MEM_LIMIT");
  auto index = first;
  try {
    for (; index < end; ++index) {
      while (!try_open(claim.lock, map, index, write)) {
      }
      map.pin(index, write, 1);
    }
  } catch (...) {
    while (index > first) map.pin(--index, write, -1);
    throw;
  }
}

void Pager::unpin(Claim& claim, Range range, bool write) {
  Map& map = *claim.map;
  for (auto index = map.first_of(range); index < map.end_of(range); ++index) {
    const Segment& segment = map.segments()[index];
    if ((write ? segment.write_pins : segment.pins - segment.write_pins) == 0) {
      fail(EINVAL, "these bytes have no such pin. Pass the arguments that made it.");
    }
  }
  for (auto index = map.first_of(range); index < map.end_of(range); ++index) {
    map.pin(index, write, -1);
  }
}

void Pager::close(Claim& claim) {
  const std::byte* base = claim.map->addresses().data();
  claim.map->close(claim.lock);
  maps_.erase(base);
  leave_if_idle();
}

std::size_t Pager::share_bytes() {
  ledger().forget_the_dead();
  return ledger().share_bytes();
}

void Pager::leave_if_idle() {
  if (!maps_.empty() || !commons_.ledger) return;
  std::exchange(commons_.ledger, nullptr)->leave();
  commons_.buffers.clear();
}

void Pager::for_each_map(const std::function<void(Lock&, Map&)>& visit) {
  Lock lock(commons_.mutex);
  const auto maps = maps_;
  lock.unlock();
  for (const auto& [base, map] : maps) {
    const Lock calls(map->calls);
    Lock lock(commons_.mutex);
    if (!map->closed()) visit(lock, *map);
  }
}

void Pager::prepare_to_exit() {
  for_each_map([](Lock& lock, Map& map) {
    try {
      if (!map.is_inherited()) map.sync_behind(lock);
    } catch (const std::exception& error) {
      complain(text(error.what(), " The process is exiting, and its last changes are lost."));
    }
  });
  registry_.withdraw();
  const Lock lock(commons_.mutex);
  if (commons_.ledger) commons_.ledger->leave();
}

Segments::Held Pager::held_in(const Map& map) const {
  return [this, &map](std::size_t index) { return holds_.has({&map, index}); };
}

void Pager::resolve(const Fault& fault, const std::function<void(bool)>& resume) try {
  std::shared_ptr<Map> map;
  Lock lock(commons_.mutex);
  bool allowed;
  // The map may have gone or moved whenever the lock has been free.
  while ((allowed = (map = find(fault.address)) && !(fault.write && map->options.read_only))) {
    const auto index = (fault.address - map->addresses().data()) / map->options.seg_size;
    holds_.begin_fault(fault.thread, {map.get(), index});
    if (try_open(lock, *map, index, fault.write)) break;
  }
  holds_.end_fault(fault.thread);
  if (allowed) ++map->counts.faults;
  const bool crowded = allowed && std::exchange(map->crowded, false);
  if (allowed && fault.write && map->is_inherited()) refuse_store(*map, fault.thread);
  lock.unlock();
  resume(allowed);
  if (!crowded) return;
  lock.lock();
  if (map->prepare(lock, held_in(*map))) map->prepare(lock, held_in(*map));
} catch (const std::exception& error) {
  give_up(error);
}

/// False if it has only come closer, and has let go of the lock for that. If nothing can be
/// evicted, it goes past the limit.
bool Pager::try_open(Lock& lock, Map& map, std::size_t index, bool write) {
  if (map.must_wait_for(index)) {
    commons_.changed.wait(lock);
    return false;
  }
  if (map.is_shared()) return true;
  if (const auto more = map.growth_bytes(index, write)) {
    const auto itself = [&](const Map& other) { return &other == &map; };
    const auto by_mprotect = [](const Map& other) {
      return other.options.mechanism == UMMAP_MPROTECT;
    };
    if ((map.counts.resident_bytes + more > map.options.limit && evict_one(lock, itself)) ||
        (by_mprotect(map) && commons_.protected_segments >= most_protected_segments_ &&
         evict_one(lock, by_mprotect)) ||
        (!ledger().admits(commons_.resident_bytes + more) &&
         evict_one(lock, [](const Map&) { return true; }))) {
      return false;
    }
  }
  map.open(lock, index, write);
  return true;
}

/// From the map that has most in memory. False if there is no hope; the lock was then kept.
bool Pager::evict_one(Lock& lock, const std::function<bool(const Map&)>& from) {
  std::shared_ptr<Map> loser;
  std::size_t index = 0;
  bool worth_waiting = false;
  for (const auto& [data, map] : maps_) {
    if (!from(*map) || (loser && map->counts.resident_bytes <= loser->counts.resident_bytes)) {
      continue;
    }
    worth_waiting |= map->is_working();
    if (const auto victim = map->victim(held_in(*map)))
      std::tie(loser, index) = std::pair(map, *victim);
  }
  if (loser) {
    loser->evict(lock, index);
    loser->crowded = true;
  } else if (worth_waiting) {
    commons_.changed.wait(lock);
  }
  return loser || worth_waiting;
}

void Pager::flush_now_and_then(std::shared_ptr<Map> map) {
  const std::chrono::milliseconds interval(map->options.flush_interval);
  for (Lock calls(map->calls);
       !map->closing.wait_for(calls, interval, [&] { return map->closed(); });) {
    Lock lock(commons_.mutex);
    try {
      map->sync_behind(lock);
    } catch (const std::exception& error) {
      map->warn(error);
    }
  }
}

void Pager::yield_to_others(std::shared_ptr<Ledger> ledger) try {
  for (Lock lock(commons_.mutex); commons_.ledger == ledger; lock.lock()) {
    const auto heard = ledger->bell();
    const auto goal = ledger->goal_bytes(commons_.resident_bytes);
    while (commons_.resident_bytes > goal && evict_one(lock, [](const Map&) { return true; })) {
    }
    const bool stuck = commons_.resident_bytes > goal;
    lock.unlock();
    ledger->await_bell(heard, stuck);
  }
} catch (const std::exception& error) {
  give_up(error);
}

}  // namespace hetstage::paging
