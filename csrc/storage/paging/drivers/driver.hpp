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
  /// Makes what has been written durable. A new step can be complete only after this.
  virtual void flush() = 0;
  /// Frees what a cache has of bytes that have been written. Not at once with `flush`.
  virtual void uncache(Range) {}
  /// Comes before all those calls, and is the first to change the storage.
  virtual void reserve_space() {}

  /// Has `change` edit the stored bytes of a range. By default they are read and written back,
  /// which is safe only against those who take the same lock.
  virtual void update(Range range, const std::function<void(std::byte* stored)>& change);
  /// Runs `work` under a lock that keeps other maps from updating the range.
  virtual void with_lock(Range range, const std::function<void()>& work) = 0;
  /// One for a forked child, which takes none of this one's threads, locks or connections.
  virtual std::shared_ptr<Driver> copy() = 0;
  /// Whether a file has nothing but zeros there.
  virtual bool is_blank(Range) const { return false; }

  /// Ranges start and end at multiples of this.
  virtual std::size_t unit_bytes() const = 0;
  /// A multiple of that: the size of the values that a merge must not split.
  virtual std::size_t element_bytes() const { return unit_bytes(); }
  /// Whether a write to one could change bytes that the other has at another position.
  virtual bool collides_with(const Driver& other) const = 0;
  /// Whether maps on other hosts may change it.
  virtual bool is_remote() const = 0;
  /// Null for a staged variable.
  virtual const FilePlace* place() const { return nullptr; }
  /// A file's bytes are there without ever having been written.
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
