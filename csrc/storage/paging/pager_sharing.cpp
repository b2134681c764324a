// How the pager shares maps with other processes: those that map the same bytes, and forked
// children.

#include <optional>

#include "storage/paging/pager.hpp"
#include "storage/paging/termination.hpp"

namespace hetstage::paging {
namespace {

/// From before a fork until after it, in the thread that forks.
thread_local std::vector<Map::ForkState>* fork_states = nullptr;

}  // namespace

std::shared_ptr<Registration> Pager::enter(const Map& map, const Driver& driver,
                                           std::size_t size_bytes, Obstacle obstacle,
                                           const Registration* replaces) {
  if (!driver.place() || driver.is_remote()) return nullptr;
  return registry_.enter({*driver.place(), size_bytes, !map.options.read_only, obstacle, replaces});
}

Obstacle Pager::share(Lock& lock, Map& map) {
  const Obstacle obstacle = map.share(lock);
  if (map.registration && obstacle == Obstacle::none) map.registration->answer(obstacle);
  return obstacle;
}

void Pager::await_requests(const Map& map) {
  if (map.registration && !map.is_shared()) registry_.listen([this] { answer_requests(); });
}

void Pager::answer_requests() {
  const Lock lock(process_.mutex);
  for (const auto& [base, map] : maps_) {
    if (!map->registration || !map->registration->take_request()) continue;
    // On a thread of its own, as the map may be in a long call, or have much to write.
    signal_free_thread([this, map = map, asked = map->registration] {
      const Lock calls(map->calls);
      Lock lock(process_.mutex);
      try {
        asked->answer(map->registration == asked ? map->share(lock) : Obstacle::none);
      } catch (const std::exception&) {
        asked->answer(Obstacle::failed);
      }
    }).detach();
  }
}

void Pager::before_fork() {
  if (fork_states || !exists()) return;
  auto* const all = fork_states = new std::vector<Map::ForkState>;
  signal_free_thread([all] {
    instance().for_each_map([&](Lock& lock, Map& map) {
      try {
        all->push_back(map.prepare_fork(lock));
      } catch (const std::exception& error) {
        print_warning(text(error.what(), " A forked child that touches the map will crash."));
      }
      if (map.registration && map.is_shared()) map.registration->answer(Obstacle::none);
    });
  }).join();
}

void Pager::after_fork_in_parent() { delete std::exchange(fork_states, nullptr); }

void Pager::after_fork_in_child() {
  const std::unique_ptr<std::vector<Map::ForkState>> all(std::exchange(fork_states, nullptr));
  // Another thread may have ended a map at the last moment.
  if (all) std::erase_if(*all, [](const auto& left) { return !Addresses::contains(left.base); });
  Addresses::seal_all();
  forget_termination();
  reset_after_fork();
  if (!all) return;
  for (const auto& left : *all) {
    try {
      instance().inherit(left);
    } catch (const std::exception& error) {
      print_warning(text(error.what(), " This forked child will crash if it touches the map."));
    }
  }
}

/// A shared map starts no thread, so a child that has only shared maps can still call `exec` or
/// `unshare`.
void Pager::inherit(const Map::ForkState& left) {
  const Lock lock(process_.mutex);
  int mechanism = left.options.mechanism;
  const auto map =
      std::make_shared<Map>(process_, left.is_shared ? nullptr : &trap_for(mechanism), left);
  maps_[left.base] = map;
  if (map->is_shared() && !map->driver().is_remote()) {
    map->registration = registry_.enter_shared(
        {*map->driver().place(), map->size_bytes(), !map->options.read_only, Obstacle::none});
  }
}

}  // namespace hetstage::paging
