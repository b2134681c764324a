#pragma once

// One process' allocation: a range of a file, and perhaps some memory before or after it.

#include <atomic>
#include <memory>
#include <optional>

#include "storage/windows/layout_stamp.hpp"

namespace hetstage::windows {

/// Private memory, which takes none until it is touched.
class AnonymousMapping {
 public:
  explicit AnonymousMapping(std::size_t size);
  AnonymousMapping(const AnonymousMapping&) = delete;
  ~AnonymousMapping();
  std::byte* start() const { return start_; }

 private:
  std::byte* start_;
  std::size_t size_;
};

class Region {
 public:
  /// Opens and checks the file. `all_parts` is the parts of all who allocate together, this one
  /// too.
  Region(const Request& request, const Part& part, const std::vector<Part>& all_parts);

  void reserve();
  /// Once the allocation has succeeded: notes the sizes with the file.
  void commit();
  /// Once it has failed.
  void abandon();

  /// Puts the stored bytes in their place, in an allocation that starts at `base`.
  void map(std::byte* base);
  /// In memory of its own.
  void map_alone();

  void sync();
  /// Syncs, unless the hints say that the data is not wanted.
  void flush();
  /// At the end: removes the file if the hints say so, and otherwise flushes.
  void close();

  bool is_restored() const { return is_restored_; }
  /// Whether anything shows that the range has been used. A file's length does not: whoever has a
  /// later range may have come first.
  bool was_used() const;
  /// Says that no rank has found any.
  void mark_fresh() { is_restored_ = false; }
  /// Whether an allocation of these very sizes has succeeded with this file before.
  bool was_committed() const { return was_committed_; }
  int fd() const { return extent_ ? extent_->fd() : -1; }
  std::byte* base() const { return base_; }
  const Part& part() const { return part_; }
  const std::string& path() const { return path_; }
  Pairs description() const;

  /// Whether it has been in a window.
  std::atomic<bool> is_exposed = false;

 private:
  bool is_kept() const;

  Request request_;
  Part part_;
  std::string path_;
  std::optional<LayoutStamp> stamp_;
  bool was_committed_ = false;
  bool is_restored_ = false;
  std::optional<storage::Extent> extent_;
  std::optional<AnonymousMapping> anonymous_;
  std::byte* base_ = nullptr;
};

/// As MPI_Alloc_mem. `request` is for storage.
std::unique_ptr<Region> allocate_alone(const Request& request, Aint size);

}  // namespace hetstage::windows
