#include "pool/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/files.hpp"
#include "pool/free_list.hpp"

namespace hetstage::pool {
namespace {

// MADV_COLLAPSE, from Linux 6.1. It gives shared memory a huge page even where the system's
// default is never to, as is usual.
constexpr int collapse = 25;

}  // namespace

Descriptor nameless_file(const std::filesystem::path& folder) {
  if (folder.empty()) {
    return Descriptor(checked(::memfd_create("hetstage", MFD_CLOEXEC), "memfd_create"));
  }
  // Not O_TMPFILE, which parallel and network file systems lack.
  std::string path = folder / "hetstage-spill-XXXXXX";
  Descriptor file(checked(::mkostemp(path.data(), O_CLOEXEC), path.c_str()));
  ::unlink(path.c_str());
  return file;
}

Descriptor named_file(const std::filesystem::path& path, bool create) {
  const int flags = O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0);
  Descriptor file(checked(::open(path.c_str(), flags, 0600), path.c_str()));
  struct flock shared = {.l_type = F_RDLCK};
  checked(::fcntl(file.get(), F_OFD_SETLK, &shared), ("lock " + path.string()).c_str());
  return file;
}

Segment::Segment(std::uint32_t id, Descriptor file, std::int64_t size_bytes, bool on_disk)
    : id_(id),
      size_bytes_(size_bytes),
      on_disk_(on_disk),
      file_(std::move(file)),
      mapping_(std::in_place, file_.get(), size_bytes, true),
      backed_(on_disk_ ? 0 : round_up(size_bytes, chunk_bytes) / chunk_bytes) {
  checked(::ftruncate(fd(), size_bytes), "ftruncate");
}

bool Segment::has_other_users() const {
  struct flock sole = {.l_type = F_WRLCK};
  return ::fcntl(fd(), F_OFD_GETLK, &sole) < 0 || sole.l_type != F_UNLCK;
}

void Segment::inherit(std::int64_t offset, std::int64_t size_bytes) {
  if (on_disk_) return;
  for (auto chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size_bytes; ++chunk) {
    if (!backed_[chunk].exchange(true)) ++backed_chunks_;
  }
}

std::int64_t Segment::unbacked_bytes(std::int64_t offset, std::int64_t size_bytes) const {
  if (on_disk_) return size_bytes;
  std::int64_t bytes = 0;
  for (auto chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size_bytes; ++chunk) {
    if (!backed_[chunk]) bytes += chunk_bytes;
  }
  return bytes;
}

void Segment::back(std::int64_t offset, std::int64_t size_bytes) {
  if (on_disk_) return reserve(offset, size_bytes);
  for (auto chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size_bytes; ++chunk) {
    if (backed_[chunk]) continue;
    const auto start = chunk * chunk_bytes;
    reserve(start, 1);  // The kernel collapses no range that is empty.
    const auto bytes = std::min(chunk_bytes, size_bytes_ - start);
    if (bytes < chunk_bytes || ::madvise(data() + start, bytes, collapse) < 0)
      reserve(start, bytes);
    if (!backed_[chunk].exchange(true)) ++backed_chunks_;
  }
}

void Segment::discard(std::int64_t offset, std::int64_t size_bytes) {
  if (on_disk_) return punch(offset, size_bytes);
  const auto first = round_up(offset, chunk_bytes) / chunk_bytes;
  const auto end = (offset + size_bytes) / chunk_bytes;
  for (auto chunk = first; chunk < end; ++chunk) backed_chunks_ -= backed_[chunk].exchange(false);
  if (first < end) punch(first * chunk_bytes, (end - first) * chunk_bytes);
}

void Segment::write(std::int64_t offset, const std::byte* data, std::int64_t size_bytes) {
  for (std::int64_t done = 0; done < size_bytes;) {
    done += checked(::pwrite(fd(), data + done, size_bytes - done, offset + done), "write");
  }
}

void Segment::reserve(std::int64_t offset, std::int64_t size_bytes) {
  const int error = reserve_blocks(fd(), offset, size_bytes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "fallocate");
}

void Segment::punch(std::int64_t offset, std::int64_t size_bytes) {
  count_discard(fd());
  if (on_disk_) {
    // A file system that cannot do this keeps the blocks, and they are written again later.
    ::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size_bytes);
  } else {
    // MPI keeps memory registered for RDMA until it sees libc's madvise or munmap. After an
    // fallocate, the network would go on reading and writing the old pages.
    ::madvise(data() + offset, size_bytes, MADV_REMOVE);
  }
}

}  // namespace hetstage::pool
