#pragma once

// A range of a file or block device that is fit to be mapped by the kernel. There is no MPI here.

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <string>

#include "base/descriptor.hpp"
#include "base/os_error.hpp"
#include "storage/page_size.hpp"

namespace hetstage::storage {

struct ExtentSpec {
  std::string path;
  std::size_t offset = 0;
  std::size_t size = 0;
  /// The file holds this range and nothing else, so one of any other length is refused.
  bool exact = false;
  /// A file that ends within the range is lengthened. Otherwise it is refused as cut short.
  bool may_grow = false;
  /// The file was missing when the job looked, so another of its ranks has created it if it is
  /// there now.
  bool is_new = false;
  mode_t permissions = 0666;
  /// What to do about a file of the wrong length.
  std::string remedy = "Use the sizes of the run that made it, or another file.";
};

/// Locks its range against every other Extent, in any process. Failures throw OsError.
class Extent {
 public:
  /// Opens, locks and checks the file. It changes nothing, except that it creates a missing one.
  explicit Extent(ExtentSpec target);
  Extent(const Extent&) = delete;
  /// Unmaps what `map()` mapped at an address of its own choice. It does not sync.
  ~Extent();

  /// Whether the file reached into the range before.
  bool existed() const { return length_before_ > target_.offset; }
  /// Whether the range is nothing but zeros, in a file. It may have to read them.
  bool is_blank() const;
  std::size_t length_before() const { return length_before_; }
  bool is_device() const { return is_device_; }
  const ExtentSpec& target() const { return target_; }
  int fd() const { return file_.get(); }

  /// Allocates the blocks, so that no store into the mapping meets a full disk. Refuses if another
  /// host uses part of the first or last page.
  void reserve();
  /// Gives back what the constructor and `reserve()` added, and the lock. Never throws.
  void abandon();
  /// Removes the file's name, unless that has gone to another file.
  void unlink();

  /// Maps the range and returns its first byte. With `at`, it replaces the pages there; `at` must
  /// have the same offset within a page as the range has in the file.
  std::byte* map(std::byte* at = nullptr);
  /// Makes the range durable, whichever processes of this host wrote it, and the file's name too.
  void sync();

  /// An extended attribute. Empty, and never set, on a file system that has none.
  std::string attribute(const std::string& name) const;
  void set_attribute(const std::string& name, const std::string& value);

 private:
  void open();
  void lock();
  void claim_page_at(std::size_t border);
  void check_device();
  void check_file();

  ExtentSpec target_;
  Descriptor file_;
  std::size_t length_before_ = 0;
  bool made_file_ = false;
  bool is_device_ = false;
  std::atomic<bool> is_named_durably_ = false;
  bool owns_mapping_ = false;
  std::byte* base_ = nullptr;
};

/// The whole pages that hold some bytes.
struct PageRange {
  PageRange(std::byte* first_byte, std::size_t bytes);
  std::byte* start;
  std::size_t size;
};

/// What tells one file from another, on one host.
struct FileId {
  dev_t device;
  ino_t inode;
  bool operator==(const FileId&) const = default;
};
FileId file_id(int fd);

/// As Extent::map(), of a range that another process holds.
std::byte* map_range(int fd, const ExtentSpec& target, std::byte* at);

/// Two hosts cannot share a page of a file, because each writes whole pages back from its own
/// cache.
[[noreturn]] void refuse_shared_page(const std::string& path, std::size_t byte);

/// Makes the entries of the folder that holds `path` durable, where its file system can.
void sync_folder_of(const std::string& path);

}  // namespace hetstage::storage
