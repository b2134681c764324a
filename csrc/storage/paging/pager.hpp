#pragma once

#include "storage/paging/map.hpp"
#include "storage/paging/working_sets.hpp"

namespace hetstage::paging {

/// The maps of this process: serves their faults, and keeps them within their limits. Thread-safe,
/// for threads that run no signal handlers.
class Pager {
 public:
  /// A map, with its `calls` mutex and the process' lock held.
  struct LockedMap {
    std::shared_ptr<Map> map;
    Lock calls;
    Lock lock;
    std::size_t position;  ///< Of the caller's address in the map.

    /// The bytes from there on. Throws if the map has fewer.
    Range range(std::size_t size_bytes) const;
    Range all() const { return {0, map->size_bytes()}; }
  };

  /// The child of a fork has a new one, with what it has inherited.
  static Pager& instance();
  static bool exists();
  /// For pthread_atfork. `before_fork` may run more than once.
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  Registry& registry() { return registry_; }

  /// `flags` are the storage's.
  std::byte* open(std::size_t size_bytes, std::shared_ptr<Driver> driver, ummap_options options,
                  std::uint32_t flags, const Settings& settings);
  LockedMap lock_map(const void* address);
  void retarget(LockedMap& locked, std::size_t size_bytes, std::shared_ptr<Driver> driver,
                int carry, bool sync);
  void pin(LockedMap& locked, Range range, bool write);
  void unpin(LockedMap& locked, Range range, bool write);
  void close(LockedMap& locked);
  std::size_t share_bytes();

  /// Syncs the open maps, whose changes the kernel would have kept too. It completes no new step.
  void prepare_to_exit();

 private:
  Pager();

  Trap& trap_for(int& mechanism);
  std::shared_ptr<Map> find(const void* address) const;
  Segments::InUse in_use_test(const Map& map) const;
  void join(const Settings& settings);
  NodeBudget& budget();
  void leave_if_idle();
  /// Visits each map with its `calls` mutex and the process' lock held.
  void for_each_map(const std::function<void(Lock&, Map&)>& visit);

  std::shared_ptr<Registration> enter(const Map& map, const Driver& driver, std::size_t size_bytes,
                                      Obstacle obstacle, const Registration* replaces);
  Obstacle share(Lock& lock, Map& map);
  void await_requests(const Map& map);
  void answer_requests();
  void inherit(const Map::ForkState& left);
  static void reset_after_fork();

  void resolve(const Fault& fault, const std::function<void(bool)>& resume);
  bool try_open(Lock& lock, Map& map, std::size_t index, bool write);
  bool evict_one(Lock& lock, const std::function<bool(const Map&)>& from);

  void flush_periodically(std::shared_ptr<Map> map);
  void shrink_on_request(std::shared_ptr<NodeBudget> budget);

  Registry registry_;
  ProcessState process_;
  std::map<const std::byte*, std::shared_ptr<Map>> maps_;
  WorkingSets working_sets_;
  Trap* userfaultfd_ = nullptr;
  Trap* mprotect_ = nullptr;
  std::size_t max_protected_segments_;
};

}  // namespace hetstage::paging
