#pragma once

// A client that shares no memory with its server moves large arrays over *data links*: further TCP
// connections, on which neither side's messages wait behind the bytes.
//
// A link begins with a Hello that `is_data_link`, which is answered with Done. Then the client
// sends one LeaseTransfer at a time, and the elements follow it bare.

#include <functional>
#include <span>

#include "wire/messages.hpp"

namespace hetstage::wire {

/// An array in a place that the client has leased.
struct LeasedArray {
  StridedArray array;
  Dims shape;
  std::int64_t element_bytes = 0;
  HETSTAGE_FIELDS(array, shape, element_bytes)

  std::int64_t size_bytes() const { return product(shape) * element_bytes; }
  Dims dense_strides() const {
    return hetstage::dense_strides(shape, c_order(shape.size()), element_bytes);
  }
  bool is_dense() const;
  /// Its first byte and the one after its last, from its place. Nothing if it is empty, or if a
  /// size is out of range.
  std::optional<std::pair<std::int64_t, std::int64_t>> reach() const;
};

/// The arrays' elements travel in C order, one array after the other. The server confirms a write
/// with one byte.
struct LeaseTransfer {
  RequestId lease = 0;
  bool is_write = false;  ///< Its arrays must be dense.
  std::vector<LeasedArray> arrays;
  HETSTAGE_FIELDS(lease, is_write, arrays)
};

/// An array that is not dense has at most so many bytes, or one element, as it must be packed.
inline constexpr std::int64_t max_packed_bytes = 512 << 10;

/// Called when a socket has been blocked for `stall_period_ms`, with the number of such periods in
/// a row. It may throw.
using OnStall = std::function<void(int periods)>;
inline constexpr int stall_period_ms = 200;

// These take a socket that does not block, and return false if the peer has gone.
bool send_all(int socket, std::span<const std::byte> bytes, const OnStall& on_stall = {});
/// The bytes may lie in a user-level map. Not for a server's: a spill file that has been cut short
/// would raise SIGBUS, where `send_all` only fails.
bool send_users_bytes(int socket, std::span<const std::byte> bytes, const OnStall& on_stall);
bool receive_all(int socket, std::span<std::byte> bytes, const OnStall& on_stall = {});

}  // namespace hetstage::wire
