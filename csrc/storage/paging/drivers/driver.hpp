#pragma once

#include <ummap.h>

#include <functional>
#include <memory>

#include "storage/paging/basics.hpp"

namespace hetstage::paging {

class Registry;

/// Where in a file or block device a map starts.
struct FilePlace {
  int fd = -1;
  std::string name;  ///< For messages.
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  off_t offset = 0;
  bool is_direct = false;
};

/// The storage behind a map. Any threads may call it at once, for ranges that do not overlap. Every
/// call does all that was asked or throws OsError.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual void read(Range range, std::byte* to) = 0;
  virtual void write(Range range, const std::byte* from) = 0;
  /// Makes what has been written durable. Only this can complete a new step.
  virtual void flush() = 0;
  /// Drops written bytes from the page cache. Must not run at the same time as `flush`.
  virtual void uncache(Range) {}
  /// Called once, before any read or write. Nothing before it changes the storage.
  virtual void reserve_space() {}

  /// Has `change` edit the stored bytes of a range. By default they are read and written back,
  /// which is safe only against those who take the same lock.
  virtual void update(Range range, const std::function<void(std::byte* stored)>& change);
  /// Runs `work` under a lock that keeps other maps from updating the range.
  virtual void with_lock(Range range, const std::function<void()>& work) = 0;
  /// A driver for a forked child, which shares no thread, lock or connection with this one.
  virtual std::shared_ptr<Driver> copy() = 0;
  /// Whether a file has nothing but zeros there.
  virtual bool is_blank(Range) const { return false; }

  /// Ranges start and end at multiples of this.
  virtual std::size_t unit_bytes() const = 0;
  /// A multiple of that: the size of the values that a merge must not split.
  virtual std::size_t element_bytes() const { return unit_bytes(); }
  /// Whether the two overlap at different positions, so that a write to one could corrupt the
  /// other.
  virtual bool collides_with(const Driver& other) const = 0;
  /// Whether maps on other hosts may change it.
  virtual bool is_remote() const = 0;
  /// Null for a staged variable.
  virtual const FilePlace* place() const { return nullptr; }
  /// Unlike a step, a file can be read where it has never been written.
  bool is_file() const { return place() != nullptr; }
};

/// What a map needs of its storage.
struct Needs {
  std::size_t size_bytes = 0;
  std::size_t segment_bytes = 0;
  bool reads = false;  ///< What is there now.
  bool writes = false;
};

std::shared_ptr<Driver> open_file_driver(const ummap_storage& storage, const Needs& needs);
std::shared_ptr<Driver> open_staged_driver(const ummap_storage& storage, const Needs& needs,
                                           Registry& registry);

}  // namespace hetstage::paging
