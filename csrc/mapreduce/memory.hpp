#pragma once

// Memory that comes zeroed, in huge pages if there are any, and that goes back to the system.

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "mapreduce/pairs.hpp"

namespace hetstage::mapreduce {

template <class Element>
class Pages {
 public:
  Pages() = default;

  explicit Pages(std::size_t count) : count_(count) {
    void* start =
        mmap(nullptr, size_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, size_bytes(), MADV_HUGEPAGE);
    data_ = static_cast<Element*>(start);
  }

  Pages(Pages&& other) noexcept { *this = std::move(other); }

  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(count_, other.count_);
    return *this;
  }

  ~Pages() {
    if (data_ != nullptr) munmap(data_, size_bytes());
  }

  Element* begin() const { return data_; }
  Element* end() const { return data_ + count_; }
  Element& operator[](std::size_t index) const { return data_[index]; }
  std::size_t size() const { return count_; }
  std::size_t size_bytes() const { return count_ * sizeof(Element); }

 private:
  Element* data_ = nullptr;
  std::size_t count_ = 0;
};

/// Keeps pairs where they never move.
class Arena {
 public:
  const char* keep(Pair pair) {
    const std::size_t sizes[] = {pair.key.size(), pair.value.size()};
    const std::size_t size = sizeof sizes + sizes[0] + sizes[1];
    if (blocks_.empty() || size > blocks_.back().size() - used_) {
      blocks_.emplace_back(std::max({size, min_block_bytes, size_bytes_ / 8}));
      used_ = 0;
    }
    char* const kept = blocks_.back().begin() + used_;
    std::memcpy(kept, sizes, sizeof sizes);
    std::ranges::copy(pair.value, std::ranges::copy(pair.key, kept + sizeof sizes).out);
    used_ += size;
    size_bytes_ += size;
    return kept;
  }

  static Pair pair_at(const char* kept) {
    const Bytes key(kept + 16, load<std::size_t>(kept));
    return {key, {key.data() + key.size(), load<std::size_t>(kept + 8)}};
  }

  std::size_t size_bytes() const { return size_bytes_; }

 private:
  static constexpr std::size_t min_block_bytes = 256 << 10;

  std::vector<Pages<char>> blocks_;
  std::size_t used_ = 0, size_bytes_ = 0;
};

}  // namespace hetstage::mapreduce
