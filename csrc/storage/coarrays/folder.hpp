#pragma once

#include <memory>
#include <optional>
#include <span>

#include "storage/coarrays/images.hpp"
#include "storage/coarrays/record.hpp"
#include "storage/coarrays/settings.hpp"
#include "storage/extent.hpp"

namespace hetstage::coarrays {

/// The end of every message about files that do not suit the run.
inline constexpr const char* start_anew = "or start anew in another folder.";

/// One image's files, which it holds against other runs. Failures are exceptions.
class Folder {
 public:
  /// Collective. Finds the newest checkpoint that all images have, or prepares a first run.
  Folder(const Settings& settings, Images& images);

  const Settings& settings() const { return settings_; }
  const Checkpoint& current() const { return current_; }

  /// Places `entry` where it overlaps none of `taken`, and allocates its blocks.
  std::unique_ptr<storage::Extent> create(Entry& entry, std::span<const Entry> taken);
  std::unique_ptr<storage::Extent> open(const Entry& entry) const;
  /// Removes the file of an entry that no image will need again.
  void release(const Entry& entry) const;

  /// Records a checkpoint, atomically and durably. The current one stays in the record as the
  /// fallback.
  void record(Checkpoint next);
  /// Collective. Whenever it is interrupted, the next run finds all or nothing.
  void remove_all();

 private:
  std::string data_path(std::uint64_t file) const;
  std::vector<std::string> data_files() const;
  std::uint64_t stored_bytes(const Entry& entry) const;
  std::optional<Record> read() const;
  void write(std::vector<Checkpoint> checkpoints) const;
  void lock();
  void choose(const std::optional<Record>& record);

  const Settings settings_;
  Images& images_;
  /// What the paths of this image's files start with.
  const std::string stem_;
  std::unique_ptr<storage::Extent> lock_;
  Checkpoint current_;
};

/// Throws unless a coarray of this size and shape is the one that `entry` describes.
void check_fit(const Entry& entry, std::size_t size_bytes, const std::string& shape,
               const std::string& path);

/// `pread` and `pwrite` of all the bytes. They throw.
void read_at(int fd, std::span<std::byte> bytes, std::uint64_t offset, const std::string& path);
void write_at(int fd, std::span<const std::byte> bytes, std::uint64_t offset,
              const std::string& path);

}  // namespace hetstage::coarrays
