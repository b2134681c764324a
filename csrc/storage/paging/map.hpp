#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "storage/paging/driver.hpp"
#include "storage/paging/ledger.hpp"
#include "storage/paging/segments.hpp"
#include "storage/paging/space.hpp"

namespace hetstage::paging {

using Lock = std::unique_lock<std::mutex>;

/// What the maps of a process have in common. One mutex guards all of it, and all of them. It is
/// never held during I/O.
struct Commons {
  std::mutex mutex;
  std::condition_variable changed;  ///< A segment is no longer busy, or a map no longer frozen.
  std::shared_ptr<Ledger> ledger;   ///< While there is a map.
  std::size_t resident_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t protected_segments = 0;  ///< Resident ones, of maps by mprotect.
  std::vector<Pages> buffers;          ///< That nobody is using.
};

/// One map: moves segments between memory and storage, and decides nothing about room.
///
/// All calls need the lock. Those that take it let go of it meanwhile, and may throw Failure, which
/// loses no change. No update is lost because a segment is always protected before it is written,
/// and written before it is freed.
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

  /// `options` are checked, and have no default left in them.
  Map(Commons& commons, Trap& trap, std::size_t size_bytes, std::shared_ptr<Driver> driver,
      const ummap_options& options, bool bulk_sync);

  const ummap_options options;
  Counts counts;
  bool crowded = false;  ///< It has lost a segment for lack of room since its last fault.
  /// Held, before the lock, throughout whatever the program or the flusher asks for.
  std::mutex calls;
  std::condition_variable closing;

  std::byte* data() const { return space_->data(); }
  std::size_t size_bytes() const { return size_bytes_; }
  bool closed() const { return !space_; }
  bool on_file() const { return homes_.at(target_).driver->is_file(); }
  const Segments& segments() const { return *segments_; }
  /// The whole pages of `count` segments.
  Range pages(std::size_t first, std::size_t count = 1) const;
  std::size_t first_of(Range range) const { return range.start / options.seg_size; }
  std::size_t end_of(Range range) const { return (range.end() - 1) / options.seg_size + 1; }

  bool must_wait_for(std::size_t index) const { return frozen_ || segments()[index].busy; }
  /// Whether a victim may turn up by waiting.
  bool is_working() const { return frozen_ || busy_ > 0; }

  /// Makes a segment readable, or writable. It must not have to be waited for.
  void open(Lock& lock, std::size_t index, bool write);
  /// Counts a pin on a segment that has just been opened, or takes one off.
  void pin(std::size_t index, bool write, int change);

  std::optional<std::size_t> victim(const Segments::Held& held) const;
  /// A segment that cannot be written stays, and the next sync tries again.
  void evict(Lock& lock, std::size_t index);
  /// Does work that would hold up the next eviction. False if there was none.
  bool prepare(Lock& lock, const Segments::Held& held);

  void sync(Lock& lock, Range range, bool evict);
  /// A sync that the program has not asked for, which never completes a new step.
  void sync_behind(Lock& lock);
  /// Tells of trouble that has no caller, once until a sync succeeds.
  void warn(const std::exception& error);
  void discard(Lock& lock);
  void retarget(Lock& lock, std::size_t size_bytes, std::shared_ptr<Driver> driver, int carry,
                bool sync);
  Range next_written(std::size_t from) const;
  /// Frees everything. The map must not be used again.
  void close(Lock& lock);

 private:
  /// Storage that has the contents of some segments. With no driver, they are zeros.
  struct Home {
    std::shared_ptr<Driver> driver;
    std::size_t segments = 0;
    bool unflushed = false;
  };
  class Work;
  class Freeze;

  Range bytes(std::size_t first, std::size_t count = 1) const;
  void set_state(std::size_t index, State state, bool touched = false);
  void load(Lock& lock, std::size_t index, bool write);
  void write_back(Lock& lock, std::size_t first, std::size_t count);
  void copy_over(Lock& lock, std::size_t index, Driver& to);
  void note_written(std::size_t first, std::size_t count);
  void free(Lock& lock, std::size_t index);
  void await(Lock& lock, std::size_t index);
  void write_changes(Lock& lock, std::size_t first, std::size_t end, bool carries);
  void carry_over(Lock& lock, std::size_t first, std::size_t end);
  void flush(Lock& lock, bool completes);
  void start_over(std::shared_ptr<Driver> driver);
  void forget_resident();
  void resize(Lock& lock, std::size_t size_bytes, std::shared_ptr<Driver> driver, bool keep);

  Commons& commons_;
  Trap& trap_;
  std::size_t size_bytes_;
  bool bulk_sync_;
  bool reads_;  ///< Whether new segments start as what the storage has.
  std::unique_ptr<Space> space_;
  std::unique_ptr<Segments> segments_;
  std::map<std::uint32_t, Home> homes_;
  std::uint32_t target_ = 0;  ///< The home of whatever is written now.
  bool carry_all_ = false;    ///< A sync moves every segment to the target.
  std::size_t busy_ = 0;
  bool frozen_ = false;
  bool warned_ = false;
  Clock::time_point next_write_;  ///< By an eviction, after one has failed.
};

}  // namespace hetstage::paging
