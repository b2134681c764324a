#pragma once

#include <memory>

#include "pool/pool.hpp"
#include "wire/messages.hpp"

namespace hetstage::server {

class MemoryBudget;

enum class Use : std::uint8_t {
  block,
  replica,
  spill,
  /// On its way to or from another server. This may exceed `memory`, or a reader could be denied
  /// the very step whose release would free some.
  transit,
  gpu,  ///< Counts against `gpu_memory` alone. The server cannot address it.
};

/// Of bytes on disk, one for each `checked_bytes`, so that a read checks little more than it needs.
using Checksums = std::vector<std::uint32_t>;
inline constexpr std::int64_t checked_bytes = 256 << 10;

constexpr std::size_t checksum_count(std::int64_t bytes) {
  return (bytes + checked_bytes - 1) / checked_bytes;
}

/// A spill file does not have the bytes that were written to it. The message names the file.
struct SpillDamage : std::runtime_error {
  using runtime_error::runtime_error;
};

/// An extent that counts against the budget for as long as anything points to it: its block or
/// replica, leases, and copies under way. Only the event loop may change or destroy one.
///
/// Bytes on disk get their checksums before any client hears of them, and are checked before each
/// use.
class Space {
 public:
  Space(MemoryBudget& memory, const pool::Extent& extent, Use use);
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;
  ~Space();

  const pool::Extent extent;
  const Use use;

  std::int64_t size_bytes() const { return extent.size_bytes; }
  bool on_disk() const { return use == Use::spill; }
  bool on_gpu() const { return use == Use::gpu; }
  wire::Place place(std::int64_t offset = 0) const {
    return {extent.segment->id(), extent.offset + offset};
  }

  /// Its block or replica is gone.
  void orphan();
  bool is_orphan() const { return is_orphan_; }
  bool is_leased() const { return leases_ > 0; }

  /// None in memory, and until they are set.
  const Checksums& checksums() const;
  void set_checksums(Checksums sums);

  // These are slow, and so for workers; but see `MemoryBudget::is_quick_to_back`.

  void back() const { extent.segment->back(extent.offset, extent.size_bytes); }

  // And these are for a space on disk. They use no mapping, so a file that has been cut short gives
  // SpillDamage, not SIGBUS.

  /// Fills it. Throws std::system_error.
  Checksums write(const std::byte* data) const;
  /// Of the bytes that it has now.
  Checksums compute_checksums() const;
  /// Reads and checks the bytes from `offset`, a multiple of `checked_bytes`, up to the next.
  std::string_view read(std::int64_t offset, std::string& buffer) const;
  /// Checks at least the bytes from `first` up to `end`.
  void check(std::int64_t first, std::int64_t end) const;

 private:
  friend class MemoryBudget;

  std::string_view read_unchecked(std::int64_t offset, std::string& buffer) const;
  [[noreturn]] void throw_damaged(const std::string& how) const;

  bool is_orphan_ = false;
  bool is_watched_ = false;  ///< Something waits for its leases to end.
  int leases_ = 0;
  MemoryBudget& memory_;
  std::unique_ptr<const Checksums> checksums_;
};

using SpacePtr = std::shared_ptr<Space>;

}  // namespace hetstage::server
