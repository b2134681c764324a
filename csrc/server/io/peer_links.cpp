#include "server/io/peer_links.hpp"

#include "wire/tcp.hpp"

namespace hetstage::server {
namespace {

constexpr wire::RequestId end_id = 1;

}  // namespace

void PeerLinks::send(NodeId node, std::string_view message) {
  Link& link = open(node);
  if (!link.out) return;
  link.out->queue_encoded(message);
  unflushed_.insert(node);
}

void PeerLinks::adopt(NodeId node, wire::Channel channel) {
  poller_.change(channel.fd(), {Poller::Kind::inbound, node});
  open(node).in = std::move(channel);
}

void PeerLinks::read(NodeId node, Node& into) {
  wire::Channel& channel = *links_.at(node).in;
  const bool connected = channel.fill();
  while (auto frame = channel.next_encoded()) {
    if (frame->id == end_id) {
      if (!end_) end_ = std::get<wire::Failure>(wire::decode<wire::Reply>(frame->body));
    } else if (!frame->body.empty()) {
      into.receive(frame->body);
    }
  }
  if (!connected) lose(node, "has died");
  if (!end_) into.drain();
}

void PeerLinks::poll_outbound(NodeId node, bool input) {
  Link& link = links_.at(node);
  if (!link.out) return;
  unflushed_.insert(node);
  if (!input) return;
  poller_.remove(link.out->fd());
  link.out.reset();
  // If it stopped normally, its notice is still on its way, directly or through another server.
  link.silent_ticks = std::max(link.silent_ticks, max_silent_ticks - 2);
}

void PeerLinks::flush() {
  for (const NodeId node : std::exchange(unflushed_, {})) {
    Link& link = links_.at(node);
    if (link.out) poller_.flush(*link.out, {Poller::Kind::outbound, node}, link.watching);
  }
}

void PeerLinks::tick() {
  for (auto& [node, link] : links_) {
    const auto heard_bytes = link.in ? link.in->received_bytes() : 0;
    if (std::exchange(link.heard_bytes, heard_bytes) != heard_bytes && link.out) {
      link.silent_ticks = 0;
    } else if (++link.silent_ticks >= max_silent_ticks) {
      lose(node, link.out ? "has gone silent: its host is down or stalled, or the link is cut"
                          : "cannot be reached: it has died, or a firewall is in the way");
    }
    send(node, {});
  }
}

void PeerLinks::announce(const wire::Failure& end) {
  for (auto& [node, link] : links_) {
    if (!link.out) continue;
    link.out->queue(end_id, wire::Reply(end));
    link.out->flush();
  }
}

std::string PeerLinks::name(NodeId node) const {
  return text("staging server ", node, " on ", directory_.servers.at(node).host);
}

PeerLinks::Link& PeerLinks::open(NodeId node) {
  const auto [entry, created] = links_.try_emplace(node);
  Link& link = entry->second;
  if (!created) return link;
  const wire::Contact& contact = directory_.servers.at(node);
  if (Descriptor socket = wire::dial(contact.ip, contact.port)) {
    poller_.add(socket.get(), {Poller::Kind::outbound, node}, true);
    link.out.emplace(std::move(socket))
        .queue(0, wire::Hello{.token = directory_.token, .server = self_});
  } else {
    link.silent_ticks = max_silent_ticks - 2;
  }
  return link;
}

void PeerLinks::lose(NodeId node, const std::string& how) {
  if (end_) return;
  end_ = {ErrorCode::server_failed,
          text(name(node), " ", how, ". (Seen by ", name(self_), ".) The staged data is ",
               is_persistent_ ? "kept" : "lost", "; see the service's log.")};
}

}  // namespace hetstage::server
