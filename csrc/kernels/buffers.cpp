#include "kernels/buffers.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <mutex>
#include <new>
#include <span>
#include <vector>

namespace hetstage::kernels {
namespace {

using Mapping = std::span<std::byte>;

constexpr std::size_t max_idle_buffers = 16;

/// Empty if there is no memory.
Mapping map_aligned(std::size_t bytes) {
  constexpr auto page = Buffer::page_bytes;
  void* start =
      mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  const auto before = -reinterpret_cast<std::uintptr_t>(start) % page;
  auto* const data = static_cast<std::byte*>(start) + before;
  if (before > 0) munmap(start, before);
  munmap(data + bytes, page - before);
  madvise(data, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  return {data, bytes};
}

class IdleBuffers {
 public:
  /// Never destroyed, as arrays may die after static objects.
  static IdleBuffers& instance() {
    static auto* const buffers = new IdleBuffers;
    return *buffers;
  }

  /// The newest that wastes at most an eighth; empty if there is none.
  Mapping take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](Mapping mapping) {
      return mapping.size() >= bytes && mapping.size() - bytes <= bytes / 8;
    });
    if (found == idle_.rend()) return {};
    const auto mapping = *found;
    idle_.erase(std::next(found).base());
    bytes_ -= mapping.size();
    return mapping;
  }

  void keep(Mapping mapping) {
    if (mapping.size() > max_bytes_) {
      munmap(mapping.data(), mapping.size());
      return;
    }
    const std::scoped_lock lock(mutex_);
    while (idle_.size() == max_idle_buffers || bytes_ + mapping.size() > max_bytes_) drop_oldest();
    idle_.push_back(mapping);
    bytes_ += mapping.size();
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    while (!idle_.empty()) drop_oldest();
  }

  std::size_t bytes() {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  IdleBuffers() {
    idle_.reserve(max_idle_buffers);
    // In a child the idle pages are not warm: each would be copied at its first store.
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     instance().mutex_.unlock();
                     instance().clear();
                   });
  }

  void drop_oldest() {
    munmap(idle_.front().data(), idle_.front().size());
    bytes_ -= idle_.front().size();
    idle_.erase(idle_.begin());
  }

  const std::size_t max_bytes_ = std::min<std::size_t>(
      std::size_t{2} << 30, sysconf(_SC_PHYS_PAGES) / 16 * sysconf(_SC_PAGESIZE));
  std::mutex mutex_;
  std::vector<Mapping> idle_;  ///< Oldest first.
  std::size_t bytes_ = 0;
};

// Made while the library loads, so that no fork can find it half made.
[[maybe_unused]] const auto& made_at_load = IdleBuffers::instance();

}  // namespace

Buffer::Buffer(std::size_t size_bytes) {
  if (size_bytes > std::numeric_limits<std::size_t>::max() / 2) throw std::bad_alloc();
  const auto bytes = std::max(page_bytes, (size_bytes + page_bytes - 1) / page_bytes * page_bytes);
  auto mapping = IdleBuffers::instance().take(bytes);
  if (mapping.empty()) mapping = map_aligned(bytes);
  if (mapping.empty()) {
    IdleBuffers::instance().clear();
    mapping = map_aligned(bytes);
  }
  if (mapping.empty()) throw std::bad_alloc();
  data_ = mapping.data();
  capacity_bytes_ = mapping.size();
}

Buffer::~Buffer() { IdleBuffers::instance().keep({data_, capacity_bytes_}); }

std::size_t idle_buffer_bytes() { return IdleBuffers::instance().bytes(); }

}  // namespace hetstage::kernels
