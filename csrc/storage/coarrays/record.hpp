/// An image's record: which coarrays it has on storage, and where. docs/coarrays.md has the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hetstage::coarrays {

/// One coarray on storage.
struct Entry {
  /// Tells it from the program's other coarrays; those with equal keys go by their order.
  std::string key;
  /// Such as "10x20", or "-" if that is not known.
  std::string shape = "-";
  std::uint64_t size_bytes = 0;
  /// The number of its file. 0 is the file that an image's coarrays share.
  std::uint64_t file = 0;
  std::uint64_t offset = 0;
  std::uint64_t segment_bytes = 0;
  /// Which of the two copies that follow `offset` is meant.
  std::uint64_t copy = 0;
  /// Of the digests of its segments.
  std::uint64_t digest = 0;

  /// From the start of one copy to that of the next.
  std::uint64_t stride() const { return size_bytes / 4096 * 4096 + (size_bytes % 4096 ? 4096 : 0); }

  bool operator==(const Entry&) const = default;
};

struct Checkpoint {
  /// Counts on from run to run. 0 is the state of a program that has not yet run.
  std::uint64_t number = 0;
  /// Tells it from a checkpoint of that number which another run has left unfinished.
  std::uint64_t run = 0;
  std::uint64_t build = 0;
  std::vector<Entry> entries;
};

struct Record {
  int image = 0;
  int images = 0;
  std::string mode;
  /// The newest first, which other images may lack; then the one before, which all have had.
  std::vector<Checkpoint> checkpoints;

  std::string text() const;
  /// Throws std::runtime_error, which names `path`, unless `text` is a whole record.
  static Record parse(const std::string& text, const std::string& path);
};

}  // namespace hetstage::coarrays
