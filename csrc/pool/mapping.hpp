#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace hetstage::pool {

/// The unit in which segments get their memory: one huge page.
inline constexpr std::int64_t chunk_bytes = 2 << 20;

/// Of an extent's start and end. Cache lines for small ones; pages for large ones, and on disk,
/// where pages are punched out.
inline std::int64_t alignment(std::int64_t size_bytes, bool on_disk) {
  return on_disk || size_bytes >= 64 << 10 ? 4096 : 64;
}

/// How often memory has been taken out of a segment. The count is the offset of its descriptor,
/// which the server shares with all to whom it has passed that, and which has no other use.
std::int64_t discard_count(int fd);
void count_discard(int fd);

/// A shared mapping of a whole segment, aligned so that it can use huge pages. Thread-safe.
class Mapping {
 public:
  /// Throws std::system_error if the address space is used up.
  Mapping(int fd, std::int64_t size_bytes, bool writable);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }

  /// Fills this process' page tables for a range that has memory, in bulk and once: that is several
  /// times quicker than a fault for each page.
  void populate(std::int64_t offset, std::int64_t size_bytes);

  /// Makes whole pages copy-on-write, at the same addresses, so that writes to them stay in this
  /// process; or shared again, which forgets those writes. `fd` is the segment's.
  void remap(int fd, std::int64_t offset, std::int64_t size_bytes, bool shared);
  void forbid_writes();

 private:
  std::byte* data_;
  std::int64_t size_bytes_;
  bool writable_;
  std::vector<std::atomic<bool>> populated_;  ///< For each chunk.
};

}  // namespace hetstage::pool
