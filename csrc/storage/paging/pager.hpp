#pragma once

#include "storage/paging/holds.hpp"
#include "storage/paging/map.hpp"

namespace hetstage::paging {

/// The maps of this process: serves their faults, and keeps them within their limits. Thread-safe,
/// for threads that run no signal handlers.
class Pager {
 public:
  /// A map that nobody else is making a call on, and the lock.
  struct Claim {
    std::shared_ptr<Map> map;
    Lock calls;
    Lock lock;
    std::size_t position;  ///< Of the address that named it.

    /// The bytes from there on. Throws if the map has fewer.
    Range range(std::size_t size_bytes) const;
    Range all() const { return {0, map->size_bytes()}; }
  };

  /// The child of a fork has a new one, with no maps.
  static Pager& instance();
  static bool exists();

  std::byte* open(std::size_t size_bytes, std::shared_ptr<Driver> driver, ummap_options options,
                  const Settings& settings);
  Claim claim(const void* address);
  void retarget(Claim& claim, std::size_t size_bytes, std::shared_ptr<Driver> driver, int carry,
                bool sync);
  void pin(Claim& claim, Range range, bool write);
  void unpin(Claim& claim, Range range, bool write);
  void close(Claim& claim);
  std::size_t share_bytes();

  /// Syncs the open maps of files, whose changes the kernel would have kept too.
  void prepare_to_exit();

 private:
  Pager();

  Trap& trap_for(int& mechanism);
  std::shared_ptr<Map> find(const void* address) const;
  Segments::Held held_in(const Map& map) const;
  void leave_if_idle();

  void resolve(const Fault& fault, const std::function<void(bool)>& resume);
  bool try_open(Lock& lock, Map& map, std::size_t index, bool write);
  bool evict_one(Lock& lock, const std::function<bool(const Map&)>& from);

  void flush_now_and_then(std::shared_ptr<Map> map);
  void yield_to_others(std::shared_ptr<Ledger> ledger);

  Commons commons_;
  std::map<const std::byte*, std::shared_ptr<Map>> maps_;
  Holds holds_;
  Trap* userfaultfd_ = nullptr;
  Trap* mprotect_ = nullptr;
  std::size_t most_protected_segments_;
};

}  // namespace hetstage::paging
