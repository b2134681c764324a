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
  /// After the allocation has succeeded: stamps the file with its layout.
  void commit();
  /// After it has failed: undoes what was added to the file.
  void abandon();

  /// Puts the stored bytes in their place, in an allocation that starts at `base`.
  void map(std::byte* base);
  /// The same, at addresses of its own.
  void map_alone();

  void sync();
  /// Syncs, unless the hints say that the data is not wanted.
  void flush();
  /// At the end: removes the file if the hints say so, and otherwise flushes.
  void close();

  bool is_restored() const { return is_restored_; }
  /// Whether an earlier run has used the range. The file's length is no evidence: a rank with a
  /// later range may just have extended it.
  bool was_used() const;
  /// Called if `was_used` is false on every rank.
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
