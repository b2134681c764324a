#include "pool/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace hetstage::pool {
namespace {

// From Linux 5.14. An older kernel refuses them, and its pages fault in one by one.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

std::byte* map_aligned(int fd, std::int64_t size_bytes, int protection) {
  const auto padded_bytes = size_bytes + chunk_bytes;
  void* area = ::mmap(nullptr, padded_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  const auto lead_bytes = -reinterpret_cast<std::uintptr_t>(area) % chunk_bytes;
  auto* aligned = static_cast<std::byte*>(area) + lead_bytes;
  if (::mmap(aligned, size_bytes, protection, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
    const std::system_error error(errno, std::generic_category(), "mmap");
    ::munmap(area, padded_bytes);
    throw error;
  }
  if (lead_bytes > 0) ::munmap(area, lead_bytes);
  ::munmap(aligned + size_bytes, chunk_bytes - lead_bytes);
  // A core dump would otherwise give memory to every hole of the segment, and write it out.
  ::madvise(aligned, size_bytes, MADV_DONTDUMP);
  return aligned;
}

}  // namespace

std::int64_t discard_count(int fd) { return ::lseek(fd, 0, SEEK_CUR); }

void count_discard(int fd) { ::lseek(fd, 1, SEEK_CUR); }

Mapping::Mapping(int fd, std::int64_t size_bytes, bool writable)
    : data_(map_aligned(fd, size_bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ)),
      size_bytes_(size_bytes),
      writable_(writable),
      populated_(size_bytes / chunk_bytes) {}

Mapping::~Mapping() { ::munmap(data_, size_bytes_); }

void Mapping::populate(std::int64_t offset, std::int64_t size_bytes) {
  for (auto chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size_bytes; ++chunk) {
    if (populated_[chunk].load(std::memory_order_relaxed)) continue;
    populated_[chunk].store(true, std::memory_order_relaxed);
    ::madvise(data_ + chunk * chunk_bytes, chunk_bytes, writable_ ? populate_write : populate_read);
  }
}

void Mapping::remap(int fd, std::int64_t offset, std::int64_t size_bytes, bool shared) {
  const int flags = MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE);
  if (::mmap(data_ + offset, size_bytes, PROT_READ | PROT_WRITE, flags, fd, offset) == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "mmap");
  }
  ::madvise(data_ + offset, size_bytes, MADV_DONTDUMP);
  if (!shared) return;
  for (auto chunk = offset / chunk_bytes; chunk * chunk_bytes < offset + size_bytes; ++chunk) {
    populated_[chunk].store(false, std::memory_order_relaxed);
  }
}

void Mapping::forbid_writes() { ::mprotect(data_, size_bytes_, PROT_READ); }

}  // namespace hetstage::pool
