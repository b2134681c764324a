#include "server/mover/server_link.hpp"

#include <poll.h>

namespace hetstage::server {

std::optional<std::vector<Share>> ServerLink::take(std::chrono::duration<double> longest_wait) {
  const auto nanoseconds = std::chrono::ceil<std::chrono::nanoseconds>(longest_wait).count();
  const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  pollfd readable{.fd = channel_.fd(), .events = POLLIN};
  std::vector<Share> shares;
  if (::ppoll(&readable, 1, &timeout, nullptr) <= 0) return shares;
  if (!channel_.fill()) return std::nullopt;
  while (auto frame = channel_.next_encoded()) {
    if (frame->id == mover_segment_id) {
      const auto about = std::get<wire::NewSegment>(wire::decode<wire::Reply>(frame->body));
      segments_[about.id] = {channel_.take_descriptor(), about};
    } else {
      shares.push_back(map(wire::decode<Transfer>(frame->body)));
    }
  }
  return shares;
}

Share ServerLink::map(Transfer transfer) {
  auto& [file, about, mapping, discards] = segments_.at(transfer.segment);
  if (!file) throw std::runtime_error("a mover has too many open files. Raise `ulimit -n`.");
  // MPI keeps pages registered for RDMA, and does not hear when another process frees them. So
  // once the server has freed any, new transfers get addresses that MPI has not seen.
  const auto discards_now = about.on_disk ? 0 : pool::discard_count(file.get());
  if (std::exchange(discards, discards_now) != discards_now || !mapping) {
    mapping = std::make_shared<pool::Mapping>(file.get(), about.size_bytes, true);
  }
  return {std::move(transfer), mapping, about.on_disk};
}

void ServerLink::report(const MoverReport& report) {
  std::string bytes;
  wire::encode(bytes, report);
  channel_.queue_encoded(bytes);
  channel_.flush();  // If the server has gone, `take` finds that out.
}

void ServerLink::await_hangup() {
  pollfd hangup{.fd = channel_.fd(), .events = POLLRDHUP};
  while (::poll(&hangup, 1, -1) < 0) continue;
}

}  // namespace hetstage::server
