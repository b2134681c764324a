#include "wire/data_link.hpp"

#include <poll.h>
#include <sys/socket.h>

namespace hetstage::wire {
namespace {

constexpr std::size_t max_copied_bytes = 64 << 10;

template <class Byte, class Move>
bool move_all(pollfd socket, std::span<Byte> bytes, const OnStall& on_stall, const Move& move) {
  for (int stalls = 0; !bytes.empty();) {
    if (const auto moved = move(bytes); moved > 0) {
      bytes = bytes.subspan(moved);
      stalls = 0;
    } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
      return false;
    } else if (const int ready = ::poll(&socket, 1, on_stall ? stall_period_ms : -1);
               ready <= 0 && on_stall) {
      on_stall(stalls += ready == 0);
    }
  }
  return true;
}

}  // namespace

bool LeasedArray::is_dense() const {
  const Dims dense = dense_strides();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && array.strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::optional<std::pair<std::int64_t, std::int64_t>> LeasedArray::reach() const {
  const auto is_in_range = [](std::int64_t value) {
    return -max_extent <= value && value <= max_extent;
  };
  if (array.strides.size() != shape.size() || element_bytes < 1 || !fits(shape, element_bytes) ||
      product(shape) == 0 || !is_in_range(array.place.offset)) {
    return std::nullopt;
  }
  std::int64_t first = 0;
  std::int64_t last = element_bytes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, array.strides[axis], &span) || !is_in_range(span) ||
        !is_in_range((span < 0 ? first : last) += span)) {
      return std::nullopt;
    }
  }
  return {{first, last}};
}

bool send_all(int socket, std::span<const std::byte> bytes, const OnStall& on_stall) {
  return move_all({.fd = socket, .events = POLLOUT}, bytes, on_stall, [&](auto rest) {
    return ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
  });
}

bool send_users_bytes(int socket, std::span<const std::byte> bytes, const OnStall& on_stall) {
  return move_all({.fd = socket, .events = POLLOUT}, bytes, on_stall, [&](auto rest) {
    const auto sent = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent >= 0 || errno != EFAULT) return sent;
    // The pages of a user-level map come only when the program itself reads them.
    const std::vector copy(rest.begin(), rest.begin() + std::min(rest.size(), max_copied_bytes));
    return ::send(socket, copy.data(), copy.size(), MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, std::span<std::byte> bytes, const OnStall& on_stall) {
  return move_all({.fd = socket, .events = POLLIN}, bytes, on_stall,
                  [&](auto rest) { return ::recv(socket, rest.data(), rest.size(), 0); });
}

}  // namespace hetstage::wire
