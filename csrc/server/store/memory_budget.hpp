#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "base/invariant.hpp"
#include "server/core/config.hpp"
#include "server/store/space.hpp"

namespace hetstage::server {

/// Counts what is in the pool, and the server's metadata, against `memory` and `spill_limit`.
class MemoryBudget {
 public:
  explicit MemoryBudget(const Config& config);

  /// How many bytes must be freed before `bytes` fit in memory; 0 or less if they fit.
  std::int64_t shortfall(std::int64_t bytes) const {
    return used_bytes() + bytes - stats_.memory_bytes;
  }
  /// Whether metadata exceeds its allowance, and has pushed the total over `memory`.
  bool has_too_much_metadata() const { return excess_metadata_bytes() > 0 && shortfall(0) > 0; }
  /// By how much data and all metadata, ignoring the allowance, exceed `memory`.
  std::int64_t excess_bytes() const {
    return shortfall(0) + stats_.metadata_bytes - excess_metadata_bytes();
  }
  /// What blocks may take, once all replicas are gone.
  std::int64_t room_for_blocks() const { return stats_.memory_bytes - excess_metadata_bytes(); }
  /// Bytes of blocks in memory that are not leased. Only these can be spilled.
  std::int64_t unleased_bytes() const {
    return stats_.resident_bytes - leased_bytes_ - route_bytes_;
  }
  /// How much more may go to disk.
  std::int64_t disk_room() const;

  /// Does not check the budget. Throws Error if the system refuses.
  SpacePtr take(std::int64_t bytes, Use use);
  /// Takes over a space of a crashed server. Throws std::runtime_error if it is not there.
  SpacePtr inherit(const wire::Place& place, bool on_disk, std::int64_t bytes);
  void drop_the_rest() { pool_.drop_the_rest(); }
  void unseal() { pool_.unseal(); }
  static bool is_quick_to_back(const Space& space);

  /// Sets how much metadata all parts of the server have, not counting the records of spaces.
  void set_metadata(std::int64_t bytes);
  /// True once after each large drop in metadata, when the heap is worth trimming.
  bool has_shed_metadata();

  /// Leases calls these.
  void lease(Space& space);
  void end_lease(Space& space);
  std::function<void(const Space&)> on_leased_orphan;
  /// Calls `done` when the space's last lease ends. It must be leased, and have no other watcher.
  void after_leases(Space& space, std::function<void()> done);
  bool is_watched(const Space& space) const { return space.is_watched_; }

  /// Treats the disk as full, until `clear_disk_error`.
  void note_disk_error(std::string error) { disk_error_ = std::move(error); }
  void clear_disk_error() { disk_error_.clear(); }

  /// Spill space that is no longer used, to be punched out of its file and then recycled.
  std::vector<pool::Extent> take_discarded() { return std::exchange(discarded_, {}); }
  void recycle(const pool::Extent& extent) { pool_.free(extent); }

  /// Why `bytes` find no room, and what to do about it.
  std::string explain_no_room(std::int64_t bytes) const;
  static std::string explain_metadata(std::int64_t metadata_bytes, std::int64_t memory_bytes);
  /// The same for a space that could not be backed.
  static std::string refusal(const Space& space, const std::string& error);

  /// The arenas of routes count as blocks.
  void add_route_bytes(std::int64_t bytes);
  std::int64_t route_bytes() const { return route_bytes_; }
  bool needs_route_memory = false;  ///< A put waits until the routes have been revoked.
  bool is_replaying = false;        ///< The blocks of a route are on their way into the pool.
  int pending_prefetches = 0;       ///< From other servers. Once here, they can be evicted.

  const pool::Segment& segment(wire::SegmentId id) const { return pool_.segment(id); }
  pool::Pool& pool() { return pool_; }
  wire::Stats& stats() { return stats_; }

  void check_invariants() const;

 private:
  friend class Space;

  std::int64_t excess_metadata_bytes() const {
    return std::max<std::int64_t>(stats_.metadata_bytes - config_.metadata_allowance_bytes, 0);
  }
  std::int64_t used_bytes() const {
    return stats_.resident_bytes + stats_.replica_bytes + stats_.transit_bytes +
           excess_metadata_bytes();
  }
  void add(const Space& space);
  void remove(const Space& space);

  const Config& config_;
  pool::Pool pool_;
  wire::Stats stats_;
  std::string disk_error_;
  std::vector<pool::Extent> discarded_;
  std::int64_t leased_bytes_ = 0;
  std::int64_t route_bytes_ = 0;
  std::int64_t parts_metadata_bytes_ = 0;
  std::int64_t peak_metadata_bytes_ = 0;  ///< Since `has_shed_metadata` was last true.
  std::unordered_map<const Space*, std::function<void()>> watchers_;
  std::unordered_set<const Space*> spaces_;  ///< Only if `checks_invariants`.
};

}  // namespace hetstage::server
