#pragma once

// What records take of the heap, as glibc and libstdc++ lay them out. It counts against `memory`.

#include "wire/messages.hpp"

namespace hetstage::server {

/// With malloc's header and padding.
constexpr std::int64_t allocation_bytes(std::size_t bytes) {
  return bytes == 0 ? 0 : std::max<std::int64_t>((bytes + 8 + 15) / 16 * 16, 32);
}

/// One element of a map or set; of an unordered one, with its buckets; and of `make_shared`.
template <class T>
inline constexpr std::int64_t tree_node_bytes = allocation_bytes(32 + sizeof(T));
template <class T>
inline constexpr std::int64_t hash_node_bytes = allocation_bytes(8 + sizeof(T)) + 16;
template <class T>
inline constexpr std::int64_t shared_bytes = allocation_bytes(16 + sizeof(T));

inline std::int64_t heap_bytes(const std::string& text) {
  return text.size() < 16 ? 0 : allocation_bytes(text.size() + 1);
}

inline std::int64_t heap_bytes(const Dims& dims) {
  return dims.size() <= 4 ? 0 : allocation_bytes(max_dims * sizeof dims[0]);
}

inline std::int64_t heap_bytes(const wire::ElementType& type) {
  auto bytes =
      heap_bytes(type.text) + allocation_bytes(type.members.size() * sizeof type.members[0]);
  for (const auto& member : type.members) bytes += heap_bytes(member.name);
  return bytes;
}

}  // namespace hetstage::server
