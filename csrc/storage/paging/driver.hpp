#pragma once

#include <ummap.h>

#include <memory>

#include "storage/paging/basics.hpp"

namespace hetstage::paging {

/// The storage behind a map. Any threads may call it at once, for ranges that do not overlap. Every
/// call does all that was asked or throws Failure.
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
  virtual void make_room() {}

  /// Ranges start and end at multiples of this.
  virtual std::size_t unit_bytes() const = 0;
  /// Whether a write to one could change bytes that the other has at another position.
  virtual bool collides_with(const Driver& other) const = 0;
  /// Whether its bytes are there without ever having been written, and outlast the process' exit
  /// handlers.
  virtual bool is_file() const = 0;
};

/// What a map needs of its storage.
struct Needs {
  std::size_t size_bytes = 0;
  std::size_t segment_bytes = 0;
  bool reads = false;  ///< What is there now.
  bool writes = false;
};

std::shared_ptr<Driver> open_file(const ummap_storage& storage, const Needs& needs);
std::shared_ptr<Driver> open_staged(const ummap_storage& storage, const Needs& needs);

}  // namespace hetstage::paging
