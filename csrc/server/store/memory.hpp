#pragma once

#include <memory>

#include "pool/pool.hpp"
#include "server/config.hpp"

namespace hetstage::server {

enum class Use {
  block,
  replica,
  spill,
  /// On its way to or from another server. What is in use may exceed the bound, or a reader could
  /// be kept from the very step whose release would make room.
  transit,
};

/// An extent that counts against the bounds for as long as anything points to it: its block or
/// replica, leases, and copies under way. Only the loop may let go of one.
struct Space {
  pool::Extent extent;
  Use use = Use::block;
  bool orphan = false;  ///< Its block or replica is gone.

  std::int64_t size_bytes() const { return extent.size_bytes; }
  wire::Place place(std::int64_t offset = 0) const {
    return {extent.segment->id(), extent.offset + offset};
  }
  /// Slow: for workers, unless `Memory::is_quick_to_back`.
  void back() const { extent.segment->back(extent.offset, extent.size_bytes); }
};

using SpacePtr = std::shared_ptr<Space>;

/// Counts what is in the pool against `memory` and `spill_limit`.
class Memory {
 public:
  explicit Memory(const Config& config);

  /// How much more there must be before `bytes` fit in memory: 0 or less if they do.
  std::int64_t shortfall(std::int64_t bytes) const {
    return used_bytes() + bytes - stats_.memory_bytes;
  }
  /// How much more may go to disk.
  std::int64_t disk_room() const;

  /// Whether it fits is the caller's business. Throws Error if the system refuses.
  SpacePtr take(std::int64_t bytes, Use use);
  /// What an earlier server has left. Throws std::runtime_error if it is not there.
  SpacePtr inherit(const wire::Place& place, bool on_disk, std::int64_t bytes);
  void drop_the_rest() { pool_.drop_the_rest(); }
  void unseal() { pool_.unseal(); }
  static bool is_quick_to_back(const Space& space);

  /// Takes the disk to be full, until `forgive_disk`.
  void blame_disk(std::string error) { disk_error_ = std::move(error); }
  void forgive_disk() { disk_error_.clear(); }

  /// Spill space that is no longer used, to be punched out of its file and then recycled.
  std::vector<pool::Extent> take_discarded() { return std::exchange(discarded_, {}); }
  void recycle(const pool::Extent& extent) { pool_.free(extent); }

  /// Why `bytes` find no room, and what to do about it.
  std::string complaint(std::int64_t bytes) const;
  /// The same for a space that could not be backed.
  static std::string refusal(const Space& space, const std::string& error);

  const pool::Segment& segment(wire::SegmentId id) const { return pool_.segment(id); }
  wire::Stats& stats() { return stats_; }

 private:
  std::int64_t used_bytes() const {
    return stats_.resident_bytes + stats_.replica_bytes + stats_.transit_bytes;
  }
  SpacePtr own(const pool::Extent& extent, Use use);
  void count(Use use, std::int64_t bytes);

  const Config& config_;
  pool::Pool pool_;
  wire::Stats stats_;
  std::string disk_error_;
  std::vector<pool::Extent> discarded_;
};

}  // namespace hetstage::server
