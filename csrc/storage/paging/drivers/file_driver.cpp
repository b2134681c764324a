// A range of a file or block device.

#include <fcntl.h>
#include <hetstage.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <atomic>
#include <climits>
#include <mutex>

#include "base/descriptor.hpp"
#include "storage/files.hpp"
#include "storage/paging/drivers/driver.hpp"
#include "storage/paging/pages.hpp"

namespace hetstage::paging {
namespace {

/// A background flush starts after this many bytes, so that a sync has little left to wait for.
constexpr std::size_t write_behind_bytes = 8 << 20;
/// A lock that is held for longer is taken to be the program's own, which may be waiting for this
/// very write. It is ignored from then on.
constexpr std::chrono::seconds lock_timeout(10);

bool is_full(int code) { return code == ENOSPC || code == EDQUOT; }

std::string name_of(int fd) {
  char path[PATH_MAX];
  const auto size = ::readlink(text("/proc/self/fd/", fd).c_str(), path, sizeof path);
  return size > 0 ? text("'", std::string(path, size), "'") : text("descriptor ", fd);
}

class FileDriver final : public Driver {
 public:
  FileDriver(const ummap_storage& storage, const Needs& needs)
      : fd_(::fcntl(storage.fd, F_DUPFD_CLOEXEC, 3)), offset_(storage.offset) {
    if (!fd_ || ::fstat(fd_.get(), &identity_) < 0) {
      const int code = errno;
      fail(code, "cannot use descriptor ", storage.fd, ": ", reason(code), ". Pass an open file.");
    }
    place_.name = name_of(fd_.get());
    const bool is_device = S_ISBLK(identity_.st_mode);
    place_.fd = fd_.get();
    place_.device = is_device ? identity_.st_rdev : identity_.st_dev;
    place_.inode = is_device ? 0 : identity_.st_ino;
    place_.offset = offset_;
    is_remote_ = storage::is_on_network(fd_.get());
    if (offset_ < 0 || __builtin_add_overflow(offset_, needs.size_bytes, &end_)) {
      fail(EINVAL, "the offset ", offset_, " is out of range. Use one from 0.");
    }
    check_access(needs);
    const char* canonical = nullptr;
    if (storage.dtype && hetstage_dtype_resolve(storage.dtype, &canonical, &element_bytes_) < 0) {
      fail(EINVAL, hetstage_last_error());
    }
    const off_t size = file_size();
    const bool may_grow = needs.writes && S_ISREG(identity_.st_mode) &&
                          (!needs.reads || ((storage.flags & UMMAP_CREATE) && size <= offset_));
    if (size < end_ && !may_grow) {
      fail(EINVAL, place_.name, " has ", size, " bytes, but the map ends at byte ", end_,
           ". Check the size and the offset, or use another file.");
    }
    reserves_ = needs.writes && S_ISREG(identity_.st_mode) && !(storage.flags & UMMAP_SPARSE);
    grows_ = size < end_;
  }

  FileDriver(const FileDriver& other)
      : fd_(checked(::fcntl(other.fd_.get(), F_DUPFD_CLOEXEC, 3), "dup")),
        place_(other.place_),
        identity_(other.identity_),
        element_bytes_(other.element_bytes_),
        offset_(other.offset_),
        end_(other.end_),
        is_remote_(other.is_remote_),
        lost_(other.lost_.load()) {
    place_.fd = fd_.get();
  }

  ~FileDriver() override {
    if (flusher_.joinable()) flusher_.join();
  }

  void reserve_space() override {
    if (reserves_) reserve();
    // ftruncate could undo the work of a process that maps a later part of the same file.
    if (grows_ && ::fallocate(fd_.get(), 0, end_ - 1, 1) < 0 &&
        (errno != EOPNOTSUPP || ::pwrite(fd_.get(), "", 1, end_ - 1) < 0)) {
      cannot("extend", errno);
    }
  }

  void read(Range range, std::byte* to) override {
    check_intact();
    transfer(::pread, "read", range, to);
  }

  void write(Range range, const std::byte* from) override {
    check_intact();
    check_length();  // Or the write would turn what was cut off into zeros.
    transfer(::pwrite, "write", range, from);
    if (!place_.is_direct && (unflushed_bytes_ += range.size) >= write_behind_bytes) flush_behind();
  }

  void flush() override {
    check_length();
    flush_cache();
    check_intact();
  }

  void uncache(Range range) override {
    constexpr int written =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    const off_t start = offset_ + range.start;
    if (::sync_file_range(fd_.get(), start, range.size, written) < 0 && errno != ENOSYS) {
      lost_ = errno;
    }
    check_intact();
    ::posix_fadvise(fd_.get(), start, range.size, POSIX_FADV_DONTNEED);
  }

  /// A local file is edited in the page cache, so that no write of another process is undone, not
  /// even one that is made meanwhile and without a lock.
  void update(Range range, const std::function<void(std::byte*)>& change) override {
    if (is_remote_) return Driver::update(range, change);
    check_intact();
    check_length();
    const off_t start = offset_ + range.start;
    const std::size_t skipped = start % page_bytes(), size = skipped + range.size;
    // fallocate and madvise report the failures for which a store would raise SIGBUS.
    if (::fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, start, range.size) < 0 && is_full(errno)) {
      cannot("write", errno);
    }
    void* pages =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), start - skipped);
    if (pages == MAP_FAILED) cannot("map", errno);
    const ScopeExit unmap([&] { ::munmap(pages, size); });
    if (::madvise(pages, size, populate_write) < 0 && errno == EFAULT) cannot("write", EIO);
    change(static_cast<std::byte*>(pages) + skipped);
  }

  /// Only a network file needs it. NFS drops its cache when it grants a lock, and writes back
  /// before it releases one.
  void with_lock(Range range, const std::function<void()>& work) override {
    if (!is_remote_) return work();
    const auto lock = [&](short type) {
      return storage::set_lock(fd_.get(), F_OFD_SETLK, type, offset_ + range.start, range.size);
    };
    const auto deadline = Clock::now() + lock_timeout;
    for (int code; !lock_timed_out_ && ((code = lock(F_WRLCK)) == EAGAIN || code == EACCES);) {
      if (Clock::now() > deadline) lock_timed_out_ = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    const ScopeExit unlock([&] { lock(F_UNLCK); });
    work();
  }

  std::shared_ptr<Driver> copy() override { return std::make_shared<FileDriver>(*this); }

  bool is_blank(Range range) const override {
    const off_t position = ::lseek(fd_.get(), 0, SEEK_CUR);  // The caller's descriptor has it too.
    const ScopeExit restore([&] { ::lseek(fd_.get(), position, SEEK_SET); });
    return storage::has_only_zeros(fd_.get(), offset_ + range.start, offset_ + range.end());
  }

  bool collides_with(const Driver& other) const override {
    const auto* file = dynamic_cast<const FileDriver*>(&other);
    return file && file->place_.device == place_.device && file->place_.inode == place_.inode &&
           file->offset_ != offset_ && file->offset_ < end_ && offset_ < file->end_;
  }

  std::size_t unit_bytes() const override { return place_.is_direct ? page_bytes() : 1; }
  std::size_t element_bytes() const override {
    return place_.is_direct ? page_bytes() : element_bytes_;
  }
  bool is_remote() const override { return is_remote_; }
  const FilePlace* place() const override { return &place_; }

 private:
  [[noreturn]] void cannot(const char* verb, int code) const {
    fail(code, "cannot ", verb, " ", place_.name, ": ", reason(code), ". ",
         is_full(code) ? "Make room there, or use another file system."
                       : "Check the file and its device.");
  }

  void flush_cache() {
    const std::lock_guard lock(flushing_);
    unflushed_bytes_ = 0;
    if (!lost_ && ::fdatasync(fd_.get()) < 0) lost_ = errno;
  }

  /// A full `fdatasync`, not just `sync_file_range`, so that the device's own cache is flushed
  /// early too.
  void flush_behind() {
    const std::lock_guard lock(starting_);
    if (behind_) return;
    if (flusher_.joinable()) flusher_.join();
    behind_ = true;
    flusher_ = signal_free_thread([this] {
      do flush_cache();
      while (unflushed_bytes_ >= write_behind_bytes);
      behind_ = false;
    });
  }

  void check_access(const Needs& needs) {
    if (!S_ISREG(identity_.st_mode) && !S_ISBLK(identity_.st_mode)) {
      fail(ENODEV, place_.name, " cannot be mapped. Use a regular file or a block device.");
    }
    const int flags = ::fcntl(fd_.get(), F_GETFL);
    const int mode = flags & O_ACCMODE;
    if (mode == O_WRONLY || (flags & O_PATH) || (needs.writes && mode != O_RDWR)) {
      fail(EACCES, place_.name, " is not open for ",
           needs.writes ? "reading and writing" : "reading", ". Open it with ",
           needs.writes ? "O_RDWR, or map it read-only." : "O_RDONLY.");
    }
    if (needs.writes && (flags & O_APPEND)) {
      fail(EACCES, place_.name, " is open for appending. Open it without O_APPEND.");
    }
    place_.is_direct = flags & O_DIRECT;
    if (place_.is_direct && (offset_ | end_) % page_bytes() != 0) {
      fail(EINVAL, place_.name,
           " is open for direct I/O. Map whole pages of it, or use the page cache.");
    }
  }

  off_t file_size() const {
    struct stat now;
    if (::fstat(fd_.get(), &now) < 0) cannot("examine", errno);
    if (S_ISBLK(now.st_mode) && ::ioctl(fd_.get(), BLKGETSIZE64, &now.st_size) < 0) {
      cannot("examine", errno);
    }
    return now.st_size;
  }

  void check_intact() const {
    if (lost_) {
      fail(lost_, place_.name, " has lost writes: ", reason(lost_),
           ". Do not trust what is in it.");
    }
  }

  void check_length() const {
    if (file_size() < end_) cut_short();
  }

  [[noreturn]] void cut_short() const {
    fail(EIO, place_.name, " has been cut to ", file_size(), " bytes, but its map ends at byte ",
         end_, ". Leave a file's size alone while it is mapped.");
  }

  void reserve() const {
    // A fallocate that fails keeps what it got, and would leave the disk full for everyone.
    struct statvfs disk;
    const off_t lacking = end_ - offset_ - identity_.st_blocks * 512;
    if (::fstatvfs(fd_.get(), &disk) == 0 && disk.f_blocks > 0 &&
        lacking > static_cast<off_t>(disk.f_bavail * disk.f_frsize)) {
      cannot(text("set ", end_ - offset_, " bytes aside for").c_str(), ENOSPC);
    }
    if (::fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, offset_, end_ - offset_) < 0 &&
        errno != EOPNOTSUPP) {
      cannot("set space aside for", errno);
    }
  }

  template <class Call, class Byte>
  void transfer(Call call, const char* verb, Range range, Byte* data) const {
    const int code =
        storage::transfer_all(call, fd_.get(), std::span(data, range.size), offset_ + range.start);
    if (code == ENODATA) cut_short();
    if (code) cannot(verb, code);
  }

  Descriptor fd_;
  FilePlace place_;
  struct stat identity_;
  std::int64_t element_bytes_ = 1;
  off_t offset_;
  off_t end_ = 0;
  bool is_remote_ = false;
  std::atomic<bool> lock_timed_out_ = false;
  bool reserves_ = false;
  bool grows_ = false;
  std::atomic<std::size_t> unflushed_bytes_ = 0;
  std::mutex flushing_;
  std::mutex starting_;
  std::thread flusher_;
  std::atomic<bool> behind_ = false;  ///< `flusher_` is running.
  /// The kernel reports a lost write once, to one caller, and then forgets the pages.
  std::atomic<int> lost_ = 0;
};

}  // namespace

std::shared_ptr<Driver> open_file_driver(const ummap_storage& storage, const Needs& needs) {
  return std::make_shared<FileDriver>(storage, needs);
}

}  // namespace hetstage::paging
