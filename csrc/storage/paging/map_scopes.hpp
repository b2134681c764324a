#pragma once

// The two ways in which a map keeps other threads off while the process' lock is released.

#include <numeric>

#include "storage/paging/map.hpp"

namespace hetstage::paging {

/// Marks some segments as busy and releases the lock, for the length of a scope.
class Map::BusyScope {
 public:
  BusyScope(Map& map, Lock& lock, std::size_t first, std::size_t count)
      : map_(map), lock_(lock), first_(first), count_(count) {
    mark(true);
    ++map_.busy_;
    lock_.unlock();
  }
  BusyScope(const BusyScope&) = delete;

  ~BusyScope() {
    lock_.lock();
    --map_.busy_;
    mark(false);
    if (buffer_ && buffer_->size() == buffer_bytes) {
      map_.process_.buffers.push_back(std::move(*buffer_));
    }
    map_.process_.changed.notify_all();
  }

  /// Reads a range piece by piece, so that a large segment never takes its size twice. Each piece
  /// is padded with zeros to whole pages; without a driver, it is all zeros. The first has
  /// `page_offset` zeros before it.
  template <class Take>
  void read(Driver* from, Range range, std::size_t unit_bytes, const Take& take,
            std::size_t page_offset = 0) {
    const auto step = std::lcm(std::lcm(page_bytes(), unit_bytes), from ? from->unit_bytes() : 1);
    const auto most = std::max(buffer_bytes / step, std::size_t{1}) * step;
    std::byte* const data = buffer(most);
    for (auto start = range.start; start < range.end(); page_offset = 0) {
      const Range piece{start, std::min(most - page_offset, range.end() - start)};
      std::fill(data, data + page_offset, std::byte{});
      if (from) from->read(piece, data + page_offset);
      std::fill(data + page_offset + (from ? piece.size : 0),
                data + round_up(page_offset + piece.size, page_bytes()), std::byte{});
      take(piece, data + page_offset);
      start = piece.end();
    }
  }

 private:
  static constexpr std::size_t buffer_bytes = 1 << 20;

  void mark(bool busy) {
    for (auto index = first_; index < first_ + count_; ++index) map_.segments()[index].busy = busy;
  }

  std::byte* buffer(std::size_t size_bytes) {
    const std::lock_guard lock(map_.process_.mutex);
    auto& spare = map_.process_.buffers;
    if (spare.empty() || size_bytes > buffer_bytes) {
      return buffer_.emplace(std::max(size_bytes, buffer_bytes)).data();
    }
    buffer_.emplace(std::move(spare.back()));
    spare.pop_back();
    return buffer_->data();
  }

  Map& map_;
  Lock& lock_;
  std::size_t first_;
  std::size_t count_;
  std::optional<Pages> buffer_;
};

/// Reserves the whole map for this thread: faults wait, and evictions skip it.
class Map::FreezeScope {
 public:
  FreezeScope(Map& map, Lock& lock) : map_(map) {
    map_.frozen_ = true;
    map_.process_.changed.wait(lock, [&] { return map_.busy_ == 0; });
  }
  FreezeScope(const FreezeScope&) = delete;

  ~FreezeScope() {
    map_.frozen_ = false;
    map_.process_.changed.notify_all();
  }

 private:
  Map& map_;
};

}  // namespace hetstage::paging
