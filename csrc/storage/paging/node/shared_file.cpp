#include "storage/paging/node/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/files.hpp"
#include "storage/files.hpp"
#include "storage/paging/basics.hpp"

namespace hetstage::paging {

SharedFile::SharedFile(std::string path, std::size_t size_bytes, std::size_t reserved_bytes,
                       std::size_t join_lock)
    : path_(std::move(path)), size_bytes_(size_bytes) {
  do {  // The last member may be removing it.
    close();
    file_ = Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    struct stat status{};
    const bool fine = file_ && ::fstat(file_.get(), &status) == 0;
    check(fine, errno);
    check(status.st_uid == ::geteuid(), EACCES);
    lock(join_lock);
  } while (!has_name());
  reserve(reserved_bytes);
  data_ = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  check(data_ != MAP_FAILED, errno);
}

SharedFile::~SharedFile() { ::munmap(data_, size_bytes_); }

void SharedFile::check(bool fine, int code) const {
  if (fine) return;
  fail(code, "cannot work with this host's other maps through ", path_, ": ", reason(code),
       ". It must be this user's, and takes some 65 KiB.");
}

bool SharedFile::has_name() const {
  struct stat status{};
  return ::fstat(file_.get(), &status) == 0 && status.st_nlink > 0;
}

void SharedFile::reserve(std::size_t size_bytes) const {
  const int code = reserve_blocks(file_.get(), 0, size_bytes);
  check(code == 0, code);
}

void SharedFile::lock(std::size_t byte) const {
  // The kernel takes a process for one thread, and so sees deadlocks where there are none.
  while (storage::set_lock(file_.get(), F_SETLKW, F_WRLCK, byte, 1) == EDEADLK) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool SharedFile::try_lock(std::size_t byte) const {
  return storage::set_lock(file_.get(), F_SETLK, F_WRLCK, byte, 1) == 0;
}

void SharedFile::unlock(std::size_t byte, std::size_t count) const {
  storage::set_lock(file_.get(), F_SETLK, F_UNLCK, byte, count);
}

bool SharedFile::is_locked(std::size_t byte, std::size_t count) const {
  return storage::is_locked(file_.get(), F_GETLK, byte, count);
}

void SharedFile::remove() const {
  if (has_name()) ::unlink(path_.c_str());
}

}  // namespace hetstage::paging
