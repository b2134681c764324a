#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "storage/paging/drivers/driver.hpp"
#include "storage/paging/node/budget.hpp"
#include "storage/paging/node/registry.hpp"
#include "storage/paging/segments.hpp"
#include "storage/paging/traps/trap.hpp"

namespace hetstage::paging {

using Lock = std::unique_lock<std::mutex>;

/// The state that the maps of a process share. One mutex guards it and every map, and is never held
/// during I/O.
struct ProcessState {
  std::mutex mutex;
  std::condition_variable changed;     ///< A segment is no longer busy, or a map no longer frozen.
  std::shared_ptr<NodeBudget> budget;  ///< Null until a map needs memory.
  std::size_t resident_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t protected_segments = 0;  ///< Resident ones, of maps by mprotect.
  std::vector<Pages> buffers;          ///< Idle, for the next read.
};

enum class Sharing { when_needed, at_once, never };

/// One map. It moves segments between memory and storage; the pager decides when to evict.
///
/// All calls need the process' lock. Those that take it as an argument release it during I/O, and
/// may throw OsError, which loses no change. No store is lost, because a segment is write-protected
/// before it is written back, and written back before it is freed.
///
/// A shared map is the kernel's mapping of its file, and all its segments count as absent. To be
/// replaced by that mapping in place, a map starts at the same offset within a page as it does in
/// its file.
class Map {
 public:
  struct Counts {
    std::size_t resident_bytes = 0;
    std::size_t peak_bytes = 0;
    std::size_t pinned_bytes = 0;
    std::size_t read_bytes = 0;
    std::size_t written_bytes = 0;
    std::size_t writes = 0;
    std::size_t faults = 0;
    std::size_t evictions = 0;
  };

  /// Consecutive segments with the same backing.
  struct Run {
    std::size_t first;
    std::size_t count;
    std::uint32_t backing;
  };

  /// All that a forked child needs to make the map again.
  struct ForkState {
    std::byte* base;
    std::size_t size_bytes;
    std::size_t page_offset;
    ummap_options options;
    bool is_shared;
    std::string failure;  ///< Why the storage lacks changes that the child should see.
    std::uint32_t target;
    std::vector<Run> runs{};
    std::map<std::uint32_t, std::shared_ptr<Driver>> drivers{};
  };

  /// `options` are checked, and have no default left in them.
  Map(ProcessState& process, Trap& trap, std::size_t size_bytes, std::shared_ptr<Driver> driver,
      const ummap_options& options, Sharing sharing, bool bulk_sync);
  /// The map of a forked child. If it is shared, `trap` is null until it is remapped. If not, it
  /// can only be read.
  Map(ProcessState& process, Trap* trap, const ForkState& left);

  const ummap_options options;
  const Sharing sharing;
  std::shared_ptr<Registration> registration;  ///< Of a local file.
  Counts counts;
  bool has_evicted = false;  ///< Since its last fault, for lack of memory.
  /// Serializes the program's calls and the periodic flush. Taken before the process' lock.
  std::mutex calls;
  std::condition_variable closing;

  const Addresses& addresses() const { return *addresses_; }
  std::byte* data() const { return addresses_->data() + page_offset_; }
  std::size_t size_bytes() const { return size_bytes_; }
  bool closed() const { return !addresses_; }
  bool is_shared() const { return addresses_ && !trapped_; }
  /// Whether it is a forked child's view of a map that is not shared.
  bool is_inherited() const { return is_inherited_; }
  /// Throws if it `is_inherited`.
  void check_own() const;
  /// The driver of the target, which is where changes are written.
  Driver& driver() const { return *backings_.at(target_).driver; }
  bool on_file() const { return driver().is_file(); }
  const Segments& segments() const { return *segments_; }
  /// The whole pages of `count` segments, counted from the first of its addresses.
  Range pages(std::size_t first, std::size_t count = 1) const;
  std::size_t first_of(Range range) const {
    return (page_offset_ + range.start) / options.seg_size;
  }
  std::size_t end_of(Range range) const {
    return (page_offset_ + range.end() - 1) / options.seg_size + 1;
  }

  bool must_wait_for(std::size_t index) const { return frozen_ || segments()[index].busy; }
  /// Whether a segment may become evictable if the caller waits.
  bool is_working() const { return frozen_ || busy_ > 0; }

  /// The memory that `open` would take.
  std::size_t growth_bytes(std::size_t index, bool write) const;
  /// Makes a segment readable or writable. Requires that `must_wait_for(index)` is false.
  void open(Lock& lock, std::size_t index, bool write);
  /// Counts a pin on a segment that has just been opened, or takes one off.
  void pin(std::size_t index, bool write, int change);

  std::optional<std::size_t> victim(const Segments::InUse& held) const;
  /// A segment that cannot be written stays, and the next sync tries again.
  void evict(Lock& lock, std::size_t index);
  /// Writes back or hides the next victim ahead of time. False if there was nothing to do.
  bool prepare_eviction(Lock& lock, const Segments::InUse& held);

  void sync(Lock& lock, Range range, bool evict);
  /// A sync that the program has not asked for, which never completes a new step.
  void sync_in_background(Lock& lock);
  /// Prints a failure of a background write, at most once until a sync succeeds.
  void warn(const std::exception& error);
  void discard(Lock& lock);
  /// Puts other storage behind the map. A shared map stops being shared, and uses `trap` again.
  void retarget(Lock& lock, Trap& trap, std::size_t size_bytes, std::shared_ptr<Driver> driver,
                int carry, bool sync);
  Range next_written(std::size_t from) const;

  /// Why the map could never be shared with this storage, whatever its present state.
  Obstacle obstacle_to(const Driver& driver) const;
  /// Writes its changes, and has the kernel map the file in its place, unless there is an obstacle.
  Obstacle share(Lock& lock);
  /// Shares a map that has not been touched yet, even one that was to skip the first read.
  void map_file();
  /// Before a fork: shares it, or else writes its changes to where the child will read them.
  ForkState prepare_fork(Lock& lock);

  /// Frees everything. The map must not be used again.
  void close(Lock& lock);

 private:
  /// Storage that has the contents of some segments. With no driver, they are zeros.
  struct Backing {
    std::shared_ptr<Driver> driver;
    std::size_t segments = 0;
    bool unflushed = false;
  };
  class BusyScope;
  class FreezeScope;

  Range bytes(std::size_t first, std::size_t count = 1) const;
  void set_state(std::size_t index, State state, bool touched = false);
  void count_resident(std::ptrdiff_t change_bytes);
  bool merges(std::size_t index) const;
  void keep_original(Lock& lock, std::size_t index);
  void drop_original(std::size_t index);
  void load(Lock& lock, std::size_t index, bool write);
  void write_back(Lock& lock, std::size_t first, std::size_t count);
  void copy_over(Lock& lock, std::size_t index, Driver& to);
  void note_written(std::size_t first, std::size_t count);
  void free(Lock& lock, std::size_t index);
  void await(Lock& lock, std::size_t index);
  void write_changes(Lock& lock, std::size_t first, std::size_t end, bool carries);
  void carry_over(Lock& lock, std::size_t first, std::size_t end);
  void flush(Lock& lock, bool completes);
  void reset_backings(std::shared_ptr<Driver> driver);
  void forget_resident();
  void unshare();
  void sync_shared(Lock& lock, Range range, bool evict);
  Obstacle obstacle() const;
  bool masks_file_data(Lock& lock);
  std::vector<Run> runs() const;
  void resize(Lock& lock, std::size_t size_bytes, std::shared_ptr<Driver> driver, bool keep);

  ProcessState& process_;
  Trap* trap_;
  std::size_t size_bytes_;
  std::size_t page_offset_;  ///< The bytes of its first page that lie before it.
  bool bulk_sync_ = true;
  bool reads_ = true;  ///< Whether new segments start as what the storage has.
  bool is_inherited_ = false;
  std::string unreadable_;  ///< Why no segment may be loaded.
  std::unique_ptr<Addresses> addresses_;
  std::unique_ptr<TrappedPages> trapped_;
  std::unique_ptr<Segments> segments_;
  /// What the dirty segments that are to be merged held before they changed. Zeros, as in a new
  /// file, take no copy: `zeros_` stands for them.
  std::map<std::size_t, std::optional<Pages>> originals_;
  std::optional<Pages> zeros_;
  std::map<std::uint32_t, Backing> backings_;
  std::uint32_t target_ = 0;  ///< The backing that changes are written to.
  bool carry_all_ = false;    ///< A sync moves every segment to the target.
  std::size_t busy_ = 0;
  bool frozen_ = false;
  bool warned_ = false;
  Clock::time_point next_write_;  ///< Evictions pause after a failed write.
};

}  // namespace hetstage::paging
