#include "storage/extent.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <filesystem>
#include <thread>

#include "base/files.hpp"
#include "storage/files.hpp"

namespace hetstage::storage {
namespace {

using namespace std::chrono_literals;

/// The ranks of a job that was just killed take a moment to let go.
constexpr auto lock_timeout = 2s;
/// A byte past every range. Its lock serializes the test of whether a device is in use.
constexpr std::size_t device_lock_byte = std::size_t{1} << 62;
/// The bytes after that one mark which hosts use part of a page. Each page has this many, and a
/// host locks the one that its name hashes to.
constexpr std::size_t marks_per_page = 1 << 22;
constexpr std::size_t max_marked_pages = device_lock_byte / marks_per_page - 1;

/// Never the first or last mark, so that there is a range on each side to test.
std::size_t mark_of_this_host() {
  char name[HOST_NAME_MAX + 1] = {};
  ::gethostname(name, HOST_NAME_MAX);
  return 1 + std::hash<std::string_view>()(name) % (marks_per_page - 2);
}

}  // namespace

Extent::Extent(ExtentSpec target) : target_(std::move(target)) {
  if (target_.offset >= device_lock_byte || target_.size >= device_lock_byte - target_.offset) {
    fail(EFBIG, in_quotes(target_.path), " cannot hold ", target_.size, " bytes at offset ",
         target_.offset, ". Check both.");
  }
  struct stat status{};
  for (int tries = 0; tries < 2 && !status.st_nlink;
       ++tries) {  // Its last user may just be removing it.
    open();
    lock();
    ::fstat(fd(), &status);
  }
  is_device_ = S_ISBLK(status.st_mode);
  if (!is_device_ && !S_ISREG(status.st_mode)) {
    fail(ENODEV, in_quotes(target_.path), " is neither a file nor a block device. Name one.");
  }
  length_before_ = ::lseek(fd(), 0, SEEK_END);
  made_file_ |= target_.is_new && !length_before_;
  is_device_ ? check_device() : check_file();
}

Extent::~Extent() {
  if (owns_mapping_) {
    const PageRange pages(base_, target_.size);
    ::munmap(pages.start, pages.size);
  }
  // Closing would not release the lock while a forked child has the descriptor.
  if (file_) set_lock(fd(), F_OFD_SETLK, F_UNLCK, 0, 0);
}

void Extent::open() {
  const char* path = target_.path.c_str();
  const int flags = O_RDWR | O_CLOEXEC | O_NOCTTY;
  file_ = Descriptor(::open(path, flags));
  if (!file_ && errno == ENOENT) {
    // A file there would be in memory.
    if (target_.path.starts_with("/dev/") && !target_.path.starts_with("/dev/shm/")) {
      fail(ENOENT, "there is no device ", in_quotes(path), ". Check its name.");
    }
    file_ = Descriptor(::open(path, flags | O_CREAT | O_EXCL, target_.permissions));
    made_file_ = bool(file_);
    if (!file_ && errno == EEXIST) file_ = Descriptor(::open(path, flags));
  }
  if (file_) return;
  const int code = errno;
  const bool is_read_only = code == EACCES || code == EROFS || code == EPERM;
  fail(code, "cannot open ", in_quotes(path), " for writing: ", reason(code), ". ",
       is_read_only                       ? "Make it writable, or use a copy."
       : code == ENOENT                   ? "Create its folder."
       : code == EMFILE                   ? "Raise `ulimit -n`."
       : code == ENOSPC || code == EDQUOT ? "Free some space, or use another disk."
                                          : "Name another file.");
}

void Extent::lock() {
  const auto deadline = std::chrono::steady_clock::now() + lock_timeout;
  while (target_.size) {
    const int code = set_lock(fd(), F_OFD_SETLK, F_WRLCK, target_.offset, target_.size);
    if (code != EAGAIN && code != EACCES) return;  // Or else the file system has no locks.
    if (std::chrono::steady_clock::now() > deadline) {
      fail(EBUSY, "bytes ", target_.offset, " to ", target_.offset + target_.size, " of ",
           in_quotes(target_.path), " are in use by another rank, window or job. ",
           "Give each its own file or offset.");
    }
    std::this_thread::sleep_for(10ms);
  }
}

void Extent::check_device() {
  const std::string name = in_quotes(target_.path);
  if (int is_read_only = 0; !::ioctl(fd(), BLKROGET, &is_read_only) && is_read_only) {
    fail(EROFS, "the device ", name, " is read-only. Make it writable, or use another.");
  }
  if (length_before_ < target_.offset + target_.size) {
    fail(ENOSPC, "the device ", name, " has ", length_before_, " bytes, and ",
         target_.offset + target_.size, " are needed. Lower the size or the offset.");
  }
  set_lock(fd(), F_OFD_SETLKW, F_WRLCK, device_lock_byte, 1);
  const bool is_held =
      !Descriptor(::open(target_.path.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) && errno == EBUSY;
  set_lock(fd(), F_OFD_SETLK, F_UNLCK, device_lock_byte, 1);
  if (is_held) fail(EBUSY, "the device ", name, " is mounted or in use. Use a file on it.");
}

void Extent::check_file() {
  const std::size_t end = target_.offset + target_.size;
  const bool is_short = existed() && length_before_ < end && !target_.may_grow;
  if (is_short || (target_.exact && length_before_ > end)) {
    fail(ERANGE, in_quotes(target_.path), " has ", length_before_, " bytes, not the ", end,
         " that are needed: it is ", is_short ? "cut short, or " : "",
         "from a run with other sizes. ", target_.remedy);
  }
}

bool Extent::is_blank() const {
  return !is_device_ && has_only_zeros(fd(), target_.offset, target_.offset + target_.size);
}

void Extent::claim_page_at(std::size_t border) {
  if (border % page_bytes() == 0) return;
  const std::size_t marks =
      device_lock_byte + (border / page_bytes() % max_marked_pages + 1) * marks_per_page;
  const std::size_t own = mark_of_this_host();
  if (set_lock(fd(), F_OFD_SETLK, F_RDLCK, marks + own, 1)) return;  // It has no locks.
  const auto deadline = std::chrono::steady_clock::now() + lock_timeout;
  while (is_locked(fd(), F_OFD_GETLK, marks, own) ||
         is_locked(fd(), F_OFD_GETLK, marks + own + 1, marks_per_page - own - 1)) {
    if (std::chrono::steady_clock::now() > deadline) refuse_shared_page(target_.path, border);
    std::this_thread::sleep_for(10ms);
  }
}

void refuse_shared_page(const std::string& path, std::size_t byte) {
  fail(EINVAL, "two hosts would share the page at byte ", byte - byte % page_bytes(), " of ",
       in_quotes(path), ", and each would overwrite the other's bytes there. ",
       "Use offsets that are multiples of ", page_bytes(), ", or a file for each host.");
}

void Extent::reserve() {
  if (is_device_ || !target_.size) return;
  const std::size_t end = target_.offset + target_.size;
  if (!target_.exact) {
    claim_page_at(target_.offset);
    claim_page_at(end);
  }
  const std::string what =
      text("no room for ", size_text(target_.size), " in ", in_quotes(target_.path), ": ");
  if (rlimit limit{}; !::getrlimit(RLIMIT_FSIZE, &limit) && end > limit.rlim_cur) {
    fail(EFBIG, what, "files may have ", limit.rlim_cur, " bytes. Raise `ulimit -f`.");
  }
  // What cannot fit is not tried, as that would fill the disk for everyone meanwhile.
  struct statvfs disk{};
  const bool cannot_fit = !existed() && !::fstatvfs(fd(), &disk) && disk.f_blocks &&
                          target_.size / disk.f_frsize > disk.f_bfree + 1;
  const int code = cannot_fit ? ENOSPC : reserve_blocks(fd(), target_.offset, target_.size);
  if (code) fail(code, what, reason(code), ". Free some space, or use another disk.");
}

void Extent::abandon() {
  if (!file_) return;
  const auto length = [&]() -> std::size_t { return ::lseek(fd(), 0, SEEK_END); };
  const auto cut_to = [&](std::size_t kept) {
    [[maybe_unused]] const bool failed = !is_device_ && length() > kept && ::ftruncate(fd(), kept);
  };
  if (length() <= target_.offset + target_.size) cut_to(std::max(length_before_, target_.offset));
  // The last rank to unlock also removes what the others have added, and the gaps between.
  set_lock(fd(), F_OFD_SETLK, F_UNLCK, 0, 0);
  if (!set_lock(fd(), F_OFD_SETLK, F_WRLCK, 0, 0)) {
    if (made_file_) {
      unlink();
    } else if (has_only_zeros(fd(), length_before_, length())) {
      cut_to(length_before_);
    }
    set_lock(fd(), F_OFD_SETLK, F_UNLCK, 0, 0);
  }
  file_ = Descriptor();
}

void Extent::unlink() {
  struct stat named{};
  if (!::stat(target_.path.c_str(), &named) &&
      FileId{named.st_dev, named.st_ino} == file_id(fd())) {
    ::unlink(target_.path.c_str());
  }
}

std::byte* Extent::map(std::byte* at) {
  if (!target_.size) return at;
  base_ = map_range(fd(), target_, at);
  owns_mapping_ = !at;
  return base_;
}

void Extent::sync() {
  const PageRange pages(base_, target_.size);
  if (base_ ? ::msync(pages.start, pages.size, MS_SYNC) : ::fdatasync(fd())) {
    const int code = errno;
    fail(code, "cannot write ", in_quotes(target_.path), " back: ", reason(code),
         ". Its contents are not safe; check the disk.");
  }
  if (!is_device_ && !is_named_durably_) sync_folder_of(target_.path);
  is_named_durably_ = true;
}

std::string Extent::attribute(const std::string& name) const {
  char value[256];
  const auto length = ::fgetxattr(fd(), ("user.hetstage." + name).c_str(), value, sizeof value);
  return length > 0 ? std::string(value, length) : "";
}

void Extent::set_attribute(const std::string& name, const std::string& value) {
  ::fsetxattr(fd(), ("user.hetstage." + name).c_str(), value.data(), value.size(), 0);
}

PageRange::PageRange(std::byte* first_byte, std::size_t bytes) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(first_byte) % page_bytes();
  start = first_byte - lead;
  size = round_up(lead + bytes, page_bytes());
}

FileId file_id(int fd) {
  struct stat status{};
  ::fstat(fd, &status);
  return {status.st_dev, status.st_ino};
}

std::byte* map_range(int fd, const ExtentSpec& target, std::byte* at) {
  const std::size_t lead = target.offset % page_bytes();
  void* start = ::mmap(at ? at - lead : nullptr, lead + target.size, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (at ? MAP_FIXED : 0), fd, target.offset - lead);
  if (start == MAP_FAILED) {
    const int code = errno;
    fail(code, "cannot map ", in_quotes(target.path), ": ", reason(code),
         ". Use a file system that has mmap, and check `ulimit -v`.");
  }
  return static_cast<std::byte*>(start) + lead;
}

void sync_folder_of(const std::string& path) try {
  sync_folder(std::filesystem::path(path).parent_path());
} catch (const std::system_error& error) {
  const int code = errno_of(error);
  fail(code, "cannot write the folder of ", in_quotes(path), " back: ", reason(code),
       ". Its contents are not safe; check the disk.");
}

}  // namespace hetstage::storage
