#pragma once

// Containers for what is known of ranks, and of the requests that are under way.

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

/// Keeps single objects that are freed for the next that is allocated. Every request makes and
/// frees a dozen, too large for malloc's quick path, which would take a quarter of a small step's
/// time. New ones are cut from slabs, so that those of thousands of ranks lie side by side.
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

/// A session's tickets are adjacent in these.
template <class T>
using ByRequest =
    std::map<RequestKey, T, std::less<>, RecyclingAllocator<std::pair<const RequestKey, T>>>;
using RequestSet = std::set<RequestKey, std::less<>, RecyclingAllocator<RequestKey>>;

/// For those of all ranks of a workflow.
template <class T>
using ByRequestUnordered = std::unordered_map<RequestKey, T, RequestKeyHash, std::equal_to<>,
                                              RecyclingAllocator<std::pair<const RequestKey, T>>>;

template <class T>
using ByRank = std::unordered_map<int, T, std::hash<int>, std::equal_to<>,
                                  RecyclingAllocator<std::pair<const int, T>>>;

/// A new entry, made in place, instead of any that the ticket has.
template <class T>
T& renew(ByRequestUnordered<T>& entries, RequestKey key) {
  const auto [entry, is_new] = entries.try_emplace(key);
  if (is_new) return entry->second;
  entries.erase(entry);
  return entries[key];
}

}  // namespace hetstage::server
