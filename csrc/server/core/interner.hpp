#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "server/core/heap_bytes.hpp"

namespace hetstage::server {

/// Keeps one copy of each value for as long as it is in use. The steps of a variable mostly have
/// the same boxes, and so their records share them. For one thread; it outlives its handles.
///
/// A value's `heap_bytes()` is what it has allocated.
template <class T>
class Interner {
  struct Entry {
    T value;
    Interner* owner;
    std::size_t hash;
    std::size_t handles = 0;
  };

 public:
  class Handle {
   public:
    Handle() = default;
    explicit Handle(Entry& entry) : entry_(&entry) { ++entry.handles; }
    Handle(Handle&& other) noexcept : entry_(std::exchange(other.entry_, nullptr)) {}
    Handle& operator=(Handle other) noexcept {
      std::swap(entry_, other.entry_);
      return *this;
    }
    ~Handle() {
      if (entry_ && --entry_->handles == 0) entry_->owner->erase(*entry_);
    }

    const T& operator*() const { return entry_->value; }
    const T* operator->() const { return &entry_->value; }

   private:
    Entry* entry_ = nullptr;
  };

  Interner() = default;
  Interner(const Interner&) = delete;
  Interner& operator=(const Interner&) = delete;

  /// The value with this hash that `matches`, or else the one that `make` returns.
  template <class Matches, class Make>
  Handle intern(std::size_t hash, const Matches& matches, const Make& make) {
    for (auto [next, end] = entries_.equal_range(hash); next != end; ++next) {
      if (matches(next->second.value)) return Handle(next->second);
    }
    Entry& entry = entries_.emplace(hash, Entry{make(), this, hash})->second;
    heap_bytes_ += size_of(entry);
    return Handle(entry);
  }

  std::int64_t heap_bytes() const { return heap_bytes_; }

 private:
  static std::int64_t size_of(const Entry& entry) {
    return hash_node_bytes<std::pair<std::size_t, Entry>> + entry.value.heap_bytes();
  }

  void erase(const Entry& entry) {
    heap_bytes_ -= size_of(entry);
    auto found = entries_.equal_range(entry.hash).first;
    while (&found->second != &entry) ++found;
    entries_.erase(found);
  }

  std::unordered_multimap<std::size_t, Entry> entries_;
  std::int64_t heap_bytes_ = 0;
};

inline std::size_t hash_of(const Box& box, std::size_t hash = 0) {
  for (const Dims* corner : {&box.lo, &box.hi}) {
    for (const auto value : *corner) hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + value;
  }
  return hash;
}

}  // namespace hetstage::server
