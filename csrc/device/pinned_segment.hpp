#pragma once

#include <unistd.h>

#include <map>
#include <mutex>

#include "device/driver.hpp"
#include "pool/mapping.hpp"

namespace hetstage::device {

/// A segment in memory as devices see it. Each chunk is pinned when a transfer first needs it, and
/// stays so: pinning takes longer than the transfer. The holes of the segment are left alone.
///
/// A pin holds on to pages, not to a place in the file. So when the server has discarded any part
/// of the segment, all pins are given up. And they are made on a mapping of their own: the driver
/// would also use them, stale or not, for a program's own copies from a view.
class PinnedSegment {
 public:
  /// `fd` must outlive this. Throws std::system_error.
  PinnedSegment(int fd, std::int64_t size_bytes)
      : fd_(fd), mapping_(fd, size_bytes, true), process_(::getpid()) {}
  ~PinnedSegment();

  /// To be held for all that follows, and until the device is done with the memory.
  std::mutex& mutex() { return mutex_; }

  std::byte* data() const { return mapping_.data(); }

  /// Pins the chunks around a leased range, from the current `context`. False if it cannot.
  bool pin(std::int64_t begin, std::int64_t end, const Context& context);

  /// How many bytes from `address` on were pinned together. A DMA transfer cannot go further.
  std::int64_t pinned_bytes_from(const std::byte* address) const;

 private:
  struct Pin {
    std::int64_t begin = 0;
    Context context;
  };

  void unpin_all();

  const int fd_;
  pool::Mapping mapping_;
  const pid_t process_;
  std::mutex mutex_;
  std::int64_t discards_ = 0;
  std::map<std::int64_t, Pin> pins_;  ///< By their ends.
};

/// Where an array in host memory starts within a segment, if it lies in one.
struct InSegment {
  PinnedSegment* segment = nullptr;
  std::int64_t offset = 0;
};

}  // namespace hetstage::device
