#include "client/transport/tcp_arrays.hpp"

#include <cstring>

#include "geometry/decompose.hpp"

namespace hetstage::client {
namespace {

/// The server copies a message's bytes in its loop, so they are few.
constexpr std::int64_t message_bytes = 512 << 10;
constexpr std::size_t messages_in_flight = 8;

/// Sends `count` requests, a few ahead of their replies, and passes those to `take` in order.
template <class Make, class Take>
void pipeline(const Call& lease, std::size_t count, const Wait& wait, const Make& make,
              const Take& take) {
  std::deque<Call> calls;
  for (std::size_t sent = 0; sent < count || !calls.empty();) {
    if (sent < count && calls.size() < messages_in_flight) {
      calls.emplace_back(lease.connection(), make(sent++)).mark_finished();
      continue;
    }
    if (wait.check_interrupt) wait.check_interrupt();
    take(calls.front().await({.check_interrupt = wait.check_interrupt}));
    calls.pop_front();
  }
}

}  // namespace

void upload(const Call& lease, const wire::Place& to, const std::byte* data,
            std::int64_t size_bytes, const Wait& wait) {
  const auto make = [&](std::int64_t index) {
    const auto done = index * message_bytes;
    return wire::WriteLease{lease.id(),
                            {to.segment, to.offset + done},
                            std::string(reinterpret_cast<const char*>(data + done),
                                        std::min(message_bytes, size_bytes - done))};
  };
  pipeline(lease, (size_bytes + message_bytes - 1) / message_bytes, wait, make, expect<wire::Done>);
}

Dims download(const Call& lease, const wire::StridedArray& from, const Dims& shape,
              std::int64_t element_bytes, std::byte* data, const Wait& wait) {
  Dims order = c_order(shape.size());
  std::ranges::stable_sort(order, std::greater{},
                           [&](auto axis) { return std::abs(from.strides[axis]); });
  Dims extents;
  Dims strides;
  for (const auto axis : order) {
    extents.push_back(shape[axis]);
    strides.push_back(from.strides[axis]);
  }
  const auto runs = element_bytes > 0
                        ? runs_of(extents, std::max<std::int64_t>(message_bytes / element_bytes, 1))
                        : std::vector<Box>{};
  const auto make = [&](std::size_t index) {
    const wire::Place start{from.place.segment, from.place.offset + dot(runs[index].lo, strides)};
    return wire::ReadLease{lease.id(), start, strides, runs[index].shape(), element_bytes};
  };
  auto run = runs.begin();
  const auto take = [&](wire::Reply reply) {
    const auto bytes = expect<wire::Bytes>(std::move(reply)).data;
    if (std::ssize(bytes) != run++->volume() * element_bytes) wire::throw_malformed();
    std::memcpy(data, bytes.data(), bytes.size());
    data += bytes.size();
  };
  pipeline(lease, runs.size(), wait, make, take);
  return dense_strides(shape, order, element_bytes);
}

}  // namespace hetstage::client
