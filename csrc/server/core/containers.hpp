#pragma once

// Containers keyed by rank or by request.

#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "server/core/ids.hpp"

namespace hetstage::server {

/// Whether freed objects are kept for the next use. The address sanitizer must see each one go.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool recycles = false;
#elif defined(__has_feature)
inline constexpr bool recycles = !__has_feature(address_sanitizer);
#else
inline constexpr bool recycles = true;
#endif

/// A free list of single objects. Each request allocates a dozen that are too large for malloc's
/// fast path, which would take a quarter of a small step's time. New ones are cut from slabs, so
/// that those of thousands of ranks are adjacent.
template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>&) {}

  T* allocate(std::size_t count) {
    if (count != 1 || !recycles) return std::allocator<T>().allocate(count);
    if (!spare_) add_slab();
    __builtin_prefetch(spare_->next);
    return reinterpret_cast<T*>(std::exchange(spare_, spare_->next));
  }
  void deallocate(T* object, std::size_t count) {
    if (count != 1 || !recycles) return std::allocator<T>().deallocate(object, count);
    spare_ = new (object) Spare{spare_};
  }

  bool operator==(const RecyclingAllocator&) const = default;

 private:
  struct Spare {
    Spare* next;
  };

  void add_slab() {
    constexpr std::size_t count = (32 << 10) / sizeof(T) + 1;
    T* slab = std::allocator<T>().allocate(count);
    for (auto left = count; left > 0; --left) deallocate(slab + left - 1, 1);
  }

  static inline thread_local Spare* spare_ = nullptr;
};

/// Ranks that keep in step get neighbouring buckets, which spares the caches.
struct RequestKeyHash {
  std::size_t operator()(RequestKey key) const noexcept {
    return key.session + key.request * 0x9e3779b1;
  }
};

/// A session's requests are adjacent in these.
template <class T>
using ByRequest =
    std::map<RequestKey, T, std::less<>, RecyclingAllocator<std::pair<const RequestKey, T>>>;
using RequestSet = std::set<RequestKey, std::less<>, RecyclingAllocator<RequestKey>>;

/// For tables with the requests of all ranks of a workflow.
template <class T>
using ByRequestUnordered = std::unordered_map<RequestKey, T, RequestKeyHash, std::equal_to<>,
                                              RecyclingAllocator<std::pair<const RequestKey, T>>>;

template <class T>
using ByRank = std::unordered_map<int, T, std::hash<int>, std::equal_to<>,
                                  RecyclingAllocator<std::pair<const int, T>>>;

/// Replaces the key's entry, if any, by a new one that is constructed in place.
template <class T>
T& renew(ByRequestUnordered<T>& entries, RequestKey key) {
  const auto [entry, is_new] = entries.try_emplace(key);
  if (is_new) return entry->second;
  entries.erase(entry);
  return entries[key];
}

}  // namespace hetstage::server
