#include "server/io/mover_links.hpp"

#include "pool/segment.hpp"

namespace hetstage::server {

MoverLinks::MoverLinks(std::vector<Descriptor> sockets, Poller& poller) : poller_(poller) {
  for (Descriptor& socket : sockets) {
    poller_.add(socket.get(), {Poller::Kind::mover, std::uint32_t(links_.size())});
    links_.push_back({wire::Channel(std::move(socket))});
  }
}

void MoverLinks::submit(const Transfer& transfer, const pool::Segment& segment) {
  const std::size_t shares = std::min(transfer.chunks.size(), links_.size());
  shares_left_[transfer.id] = shares;
  for (std::size_t first = 0; first < shares; ++first) {
    Transfer share{transfer.id, transfer.peer, transfer.tag, transfer.sending, transfer.segment};
    for (auto next = first; next < transfer.chunks.size(); next += links_.size()) {
      share.chunks.push_back(transfer.chunks[next]);
    }
    const auto mover = (transfer.tag + first) % links_.size();
    Link& link = links_[mover];
    if (link.segments.insert(segment.id()).second) {
      const wire::NewSegment about{segment.id(), segment.size_bytes(), segment.on_disk()};
      link.channel.queue(mover_segment_id, wire::Reply(about), segment.fd());
    }
    std::string bytes;
    wire::encode(bytes, share);
    link.channel.queue_encoded(bytes);
    flush(mover);
  }
}

void MoverLinks::poll(std::uint32_t mover, Node& node) {
  flush(mover);
  wire::Channel& channel = links_[mover].channel;
  const bool connected = channel.fill();
  while (auto frame = channel.next_encoded()) {
    const auto report = wire::decode<MoverReport>(frame->body);
    if (!report.failure.empty()) throw std::runtime_error(report.failure);
    if (--shares_left_.at(report.transfer) > 0) continue;
    shares_left_.erase(report.transfer);
    node.transferred(report.transfer);
  }
  if (!connected) throw std::runtime_error(text("its mover ", mover, " has died."));
}

void MoverLinks::flush(std::uint32_t mover) {
  poller_.flush(links_[mover].channel, {Poller::Kind::mover, mover}, links_[mover].watching);
}

}  // namespace hetstage::server
