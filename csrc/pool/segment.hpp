#pragma once

#include <filesystem>
#include <optional>

#include "base/descriptor.hpp"
#include "pool/mapping.hpp"

namespace hetstage::pool {

/// A file in memory, or in `folder`, that goes when its last descriptor and mapping do.
Descriptor nameless_file(const std::filesystem::path& folder);
/// A file that outlasts this process. It has a lock for as long as this descriptor, a copy of it in
/// any process, or a mapping of one lasts.
Descriptor named_file(const std::filesystem::path& path, bool create);

/// A sparse file, in memory or on disk, that clients map; or a GPU's memory, which has no `data`
/// here, and is neither backed nor discarded.
///
/// Any thread may call any method; a range belongs to one caller at a time. Failures throw
/// std::system_error.
class Segment {
 public:
  /// The file is given this size, a multiple of the page size.
  Segment(std::uint32_t id, Descriptor file, std::int64_t size_bytes, bool on_disk);
  Segment(std::uint32_t id, Descriptor memory, std::int64_t size_bytes, std::string gpu)
      : id_(id), size_bytes_(size_bytes), gpu_(std::move(gpu)), file_(std::move(memory)) {}

  std::uint32_t id() const { return id_; }
  int fd() const { return file_.get(); }
  std::int64_t size_bytes() const { return size_bytes_; }
  bool on_disk() const { return on_disk_; }
  /// Empty for a file.
  const std::string& gpu() const { return gpu_; }
  bool in_host_memory() const { return !on_disk_ && gpu_.empty(); }
  std::byte* data() const { return mapping_.value().data(); }

  /// How much memory the segment holds, and how much more `back` would give it for this range.
  std::int64_t backed_bytes() const { return backed_chunks_ * chunk_bytes; }
  std::int64_t unbacked_bytes(std::int64_t offset, std::int64_t size_bytes) const;

  /// Sets memory or disk aside for a range, so that touching it cannot raise SIGBUS. Slow.
  void back(std::int64_t offset, std::int64_t size_bytes);

  /// Of a named file: whether clients of an earlier server may still be using it.
  bool has_other_users() const;
  /// Takes a range to have the memory that an earlier server gave it.
  void inherit(std::int64_t offset, std::int64_t size_bytes);

  /// Gives back what lies wholly in an unused range. MPI hears of that for memory, but not for a
  /// disk, so it must never be given the `data` of a segment on disk.
  void discard(std::int64_t offset, std::int64_t size_bytes);

  void write(std::int64_t offset, const std::byte* data, std::int64_t size_bytes);

 private:
  void reserve(std::int64_t offset, std::int64_t size_bytes);
  void punch(std::int64_t offset, std::int64_t size_bytes);

  std::uint32_t id_;
  std::int64_t size_bytes_;
  bool on_disk_ = false;
  std::string gpu_;
  Descriptor file_;
  std::optional<Mapping> mapping_;
  std::vector<std::atomic<bool>> backed_;  ///< For each chunk of a segment in memory.
  std::atomic<std::int64_t> backed_chunks_ = 0;
};

}  // namespace hetstage::pool
