#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace hetstage::pool {

/// The unit in which segments get their memory: one huge page.
inline constexpr std::int64_t chunk_bytes = 2 << 20;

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

 private:
  std::byte* data_;
  std::int64_t size_bytes_;
  bool writable_;
  std::vector<std::atomic<bool>> populated_;  ///< For each chunk.
};

}  // namespace hetstage::pool
