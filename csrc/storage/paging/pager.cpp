#include "storage/paging/pager.hpp"

#include <sysexits.h>

#include <fstream>

#include "storage/paging/termination.hpp"

namespace hetstage::paging {
namespace {

std::atomic<Pager*> current = nullptr;
bool is_forked = false;

/// Each resident segment of a map by mprotect can cost two mappings. They get half of all.
std::size_t max_protected_segments() {
  std::size_t mappings;
  return (std::ifstream("/proc/sys/vm/max_map_count") >> mappings ? mappings : 65530) / 4;
}

/// A load or store cannot fail, and to let it go on would be to make up data.
[[noreturn]] void exit_on_fault_error(const std::exception& error) {
  print_warning(text(error.what(), " A touch of the map cannot be served, so the process ends."));
  ::_exit(EX_IOERR);
}

/// A store cannot fail, so it lands in the child's private memory. SIGIO ends a program that has no
/// handler. Python's handler raises, because a pool would wait for ever for a dead worker.
void refuse_store(Map& map, pid_t thread) try { map.check_own(); } catch (const OsError& error) {
  print_warning(error.what());
  ::syscall(SYS_tgkill, ::getpid(), thread, SIGIO);
}

}  // namespace

Pager::Pager() : max_protected_segments_(max_protected_segments()) {}

bool Pager::exists() { return current != nullptr; }

/// The fork may have interrupted the parent's pager anywhere, so it is leaked and not destroyed.
void Pager::reset_after_fork() {
  is_forked = true;
  if (const Pager* parents = current.exchange(nullptr)) {
    for (Trap* trap : {parents->userfaultfd_, parents->mprotect_}) {
      if (trap) trap->reset_after_fork();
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
    } catch (const OsError&) {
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
  // A worker may be killed without notice, and the results that it has reported must be in the
  // file.
  const bool is_writing_worker = (is_forked || (flags & UMMAP_WORKER)) && !options.read_only;
  const bool fits = size_bytes <= std::min(options.limit, settings.node_limit_bytes);
  const bool at_once =
      (flags & UMMAP_SHARED) || (is_writing_worker && fits && !driver->is_remote());
  const Sharing sharing = flags & UMMAP_PRIVATE ? Sharing::never
                          : at_once             ? Sharing::at_once
                                                : Sharing::when_needed;

  Lock lock(process_.mutex);
  Trap& trap = trap_for(options.mechanism);
  const auto map = std::make_shared<Map>(process_, trap, size_bytes, driver, options, sharing,
                                         settings.bulk_sync);
  lock.unlock();
  map->registration = enter(*map, *driver, size_bytes, map->obstacle_to(*driver), nullptr);
  lock.lock();
  if (map->registration && map->registration->starts_shared()) map->map_file();
  if (sharing == Sharing::at_once) {
    const Obstacle obstacle = share(lock, *map);
    if (obstacle != Obstacle::none && (flags & UMMAP_SHARED)) {
      fail(EINVAL, "the map cannot be shared, as it ", describe(obstacle),
           ". Change one or the other.");
    }
  }
  try {
    join(settings);
    await_requests(*map);
    if (is_writing_worker) before_termination([] { instance().prepare_to_exit(); });
    if (options.flush_interval > 0 && !options.read_only) {
      signal_free_thread(std::bind_front(&Pager::flush_periodically, this, map)).detach();
    }
  } catch (...) {
    leave_if_idle();
    throw;
  }
  maps_[map->addresses().data()] = map;
  return map->data();
}

void Pager::join(const Settings& settings) {
  if (process_.budget) return;
  process_.budget = std::make_shared<NodeBudget>(settings);
  signal_free_thread(std::bind_front(&Pager::shrink_on_request, this, process_.budget)).detach();
}

/// A forked child takes no share of the node's limit until it needs one.
NodeBudget& Pager::budget() {
  if (!process_.budget) join(Settings::from_environment());
  return *process_.budget;
}

std::shared_ptr<Map> Pager::find(const void* address) const {
  auto above = maps_.upper_bound(static_cast<const std::byte*>(address));
  if (above == maps_.begin()) return nullptr;
  const auto& [base, map] = *--above;
  return address < base + map->addresses().size_bytes() ? map : nullptr;
}

Pager::LockedMap Pager::lock_map(const void* address) {
  LockedMap locked{.lock = Lock(process_.mutex)};
  if (mprotect_) mprotect_->rearm();
  if ((locked.map = find(address))) {
    locked.lock.unlock();
    locked.calls = Lock(locked.map->calls);
    locked.lock.lock();
  }
  if (!locked.map || find(address) != locked.map) {
    fail(EINVAL, "no map of this process has the address ", address,
         ". It has been unmapped, or was never mapped.");
  }
  locked.position = static_cast<const std::byte*>(address) - locked.map->data();
  return locked;
}

Range Pager::LockedMap::range(std::size_t size_bytes) const {
  if (size_bytes == 0 || size_bytes > map->size_bytes() ||
      position > map->size_bytes() - size_bytes) {
    fail(EINVAL, "a map of ", map->size_bytes(), " bytes has no range of ", size_bytes,
         " from byte ", position, ". Name at least one byte, and none past its end.");
  }
  return {position, size_bytes};
}

void Pager::retarget(LockedMap& locked, std::size_t size_bytes, std::shared_ptr<Driver> driver,
                     int carry, bool sync) {
  Map& map = *locked.map;
  map.check_own();
  const Obstacle obstacle =
      carry == UMMAP_CARRY_CHANGES ? Obstacle::remapped : map.obstacle_to(*driver);
  const auto old = map.registration;
  // The processes that it waits for may themselves be waiting for this map.
  locked.lock.unlock();
  locked.calls.unlock();
  const auto registration = enter(map, *driver, size_bytes, obstacle, old.get());
  locked.calls.lock();
  locked.lock.lock();
  if (map.closed()) fail(EINVAL, "the map has been unmapped meanwhile.");

  // Until userfaultfd has registered a shared map's addresses again, only SIGSEGV can block touches
  // of them.
  int mechanism = UMMAP_MPROTECT;
  if (map.is_shared()) trap_for(mechanism);
  mechanism = map.options.mechanism;
  const std::byte* before = map.addresses().data();
  map.retarget(locked.lock, trap_for(mechanism), size_bytes, std::move(driver), carry, sync);
  auto entry = maps_.extract(before);
  entry.key() = map.addresses().data();
  maps_.insert(std::move(entry));
  map.registration = registration;
  if (is_forked && !map.options.read_only) before_termination([] { instance().prepare_to_exit(); });

  const bool must_share = registration && registration->starts_shared();
  Obstacle found = Obstacle::failed;
  const ScopeExit answer_at_end([&] {
    if (must_share) registration->answer(found);
  });
  if (must_share || (map.sharing == Sharing::at_once && carry == UMMAP_CARRY_NONE))
    found = share(locked.lock, map);
  await_requests(map);
  if (must_share && found != Obstacle::none) {
    fail(EBUSY, "another map has the new storage's bytes, and this one cannot be shared, as it ",
         describe(found), ". Remap it to other bytes before you sync it.");
  }
}

void Pager::pin(LockedMap& locked, Range range, bool write) {
  Map& map = *locked.map;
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
  if (process_.pinned_bytes + more > budget().ceiling_bytes()) budget().drop_dead_members();
  check(process_.pinned_bytes, budget().ceiling_bytes(), "this process' share of UMMAP_MEM_LIMIT");
  auto index = first;
  try {
    for (; index < end; ++index) {
      while (!try_open(locked.lock, map, index, write)) {
      }
      map.pin(index, write, 1);
    }
  } catch (...) {
    while (index > first) map.pin(--index, write, -1);
    throw;
  }
}

void Pager::unpin(LockedMap& locked, Range range, bool write) {
  Map& map = *locked.map;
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

void Pager::close(LockedMap& locked) {
  const std::byte* base = locked.map->addresses().data();
  locked.map->close(locked.lock);
  maps_.erase(base);
  leave_if_idle();
}

std::size_t Pager::share_bytes() {
  budget().drop_dead_members();
  return budget().share_bytes();
}

void Pager::leave_if_idle() {
  if (!maps_.empty() || !process_.budget) return;
  std::exchange(process_.budget, nullptr)->leave();
  process_.buffers.clear();
}

void Pager::for_each_map(const std::function<void(Lock&, Map&)>& visit) {
  Lock lock(process_.mutex);
  const auto maps = maps_;
  lock.unlock();
  for (const auto& [base, map] : maps) {
    const Lock calls(map->calls);
    Lock lock(process_.mutex);
    if (!map->closed()) visit(lock, *map);
  }
}

void Pager::prepare_to_exit() {
  for_each_map([](Lock& lock, Map& map) {
    try {
      if (!map.is_inherited()) map.sync_in_background(lock);
    } catch (const std::exception& error) {
      print_warning(text(error.what(), " The process is exiting, and its last changes are lost."));
    }
  });
  registry_.withdraw();
  const Lock lock(process_.mutex);
  if (process_.budget) process_.budget->leave();
}

Segments::InUse Pager::in_use_test(const Map& map) const {
  return [this, &map](std::size_t index) { return working_sets_.has({&map, index}); };
}

void Pager::resolve(const Fault& fault, const std::function<void(bool)>& resume) try {
  std::shared_ptr<Map> map;
  Lock lock(process_.mutex);
  bool allowed;
  // The map may have gone or moved whenever the lock has been free.
  while ((allowed = (map = find(fault.address)) && !(fault.write && map->options.read_only))) {
    const auto index = (fault.address - map->addresses().data()) / map->options.seg_size;
    working_sets_.begin_fault(fault.thread, {map.get(), index});
    if (try_open(lock, *map, index, fault.write)) break;
  }
  working_sets_.end_fault(fault.thread);
  if (allowed) ++map->counts.faults;
  const bool has_evicted = allowed && std::exchange(map->has_evicted, false);
  if (allowed && fault.write && map->is_inherited()) refuse_store(*map, fault.thread);
  lock.unlock();
  resume(allowed);
  if (!has_evicted) return;
  lock.lock();
  if (map->prepare_eviction(lock, in_use_test(*map)))
    map->prepare_eviction(lock, in_use_test(*map));
} catch (const std::exception& error) {
  exit_on_fault_error(error);
}

/// False if it had to wait or evict, which releases the lock, so the caller must try again. If
/// nothing can be evicted, it exceeds the limit.
bool Pager::try_open(Lock& lock, Map& map, std::size_t index, bool write) {
  if (map.must_wait_for(index)) {
    process_.changed.wait(lock);
    return false;
  }
  if (map.is_shared()) return true;
  if (const auto more = map.growth_bytes(index, write)) {
    const auto itself = [&](const Map& other) { return &other == &map; };
    const auto by_mprotect = [](const Map& other) {
      return other.options.mechanism == UMMAP_MPROTECT;
    };
    if ((map.counts.resident_bytes + more > map.options.limit && evict_one(lock, itself)) ||
        (by_mprotect(map) && process_.protected_segments >= max_protected_segments_ &&
         evict_one(lock, by_mprotect)) ||
        (!budget().admits(process_.resident_bytes + more) &&
         evict_one(lock, [](const Map&) { return true; }))) {
      return false;
    }
  }
  map.open(lock, index, write);
  return true;
}

/// Evicts from the map with the most resident bytes, or waits for a victim. False, without having
/// released the lock, if there can be none.
bool Pager::evict_one(Lock& lock, const std::function<bool(const Map&)>& from) {
  std::shared_ptr<Map> victim_map;
  std::size_t index = 0;
  bool worth_waiting = false;
  for (const auto& [data, map] : maps_) {
    if (!from(*map) ||
        (victim_map && map->counts.resident_bytes <= victim_map->counts.resident_bytes)) {
      continue;
    }
    worth_waiting |= map->is_working();
    if (const auto victim = map->victim(in_use_test(*map)))
      std::tie(victim_map, index) = std::pair(map, *victim);
  }
  if (victim_map) {
    victim_map->evict(lock, index);
    victim_map->has_evicted = true;
  } else if (worth_waiting) {
    process_.changed.wait(lock);
  }
  return victim_map || worth_waiting;
}

void Pager::flush_periodically(std::shared_ptr<Map> map) {
  const std::chrono::milliseconds interval(map->options.flush_interval);
  for (Lock calls(map->calls);
       !map->closing.wait_for(calls, interval, [&] { return map->closed(); });) {
    Lock lock(process_.mutex);
    try {
      map->sync_in_background(lock);
    } catch (const std::exception& error) {
      map->warn(error);
    }
  }
}

void Pager::shrink_on_request(std::shared_ptr<NodeBudget> budget) try {
  for (Lock lock(process_.mutex); process_.budget == budget; lock.lock()) {
    const auto seen = budget->generation();
    const auto goal = budget->goal_bytes(process_.resident_bytes);
    while (process_.resident_bytes > goal && evict_one(lock, [](const Map&) { return true; })) {
    }
    const bool stuck = process_.resident_bytes > goal;
    lock.unlock();
    budget->wait_for_change(seen, stuck);
  }
} catch (const std::exception& error) {
  exit_on_fault_error(error);
}

}  // namespace hetstage::paging
