#pragma once

#include <map>
#include <set>

#include "server/io/poller.hpp"
#include "server/node.hpp"
#include "wire/address.hpp"

namespace hetstage::server {

/// The connections to the other servers, made when they are first needed. Each carries messages one
/// way, and a heartbeat when there are none.
///
/// A frame with id 0 is a message, or if empty a heartbeat. One with id 1 is a Failure, and ends
/// the service: `unavailable` if it has been stopped.
class PeerLinks {
 public:
  /// A silent server is given up after so many ticks. Ticks, and not time, so that a job that is
  /// suspended as a whole does not take itself for dead when it goes on.
  static constexpr int max_silent_ticks = 10;

  PeerLinks(NodeId self, wire::Directory directory, Poller& poller, bool is_persistent)
      : self_(self),
        directory_(std::move(directory)),
        poller_(poller),
        is_persistent_(is_persistent) {}

  void send(NodeId node, std::string_view message);
  /// Takes over a session that has turned out to be a server's.
  void adopt(NodeId node, wire::Channel channel);

  void read(NodeId node, Node& into);
  /// The other end never writes, so input means that it has gone.
  void poll_outbound(NodeId node, bool input);
  void flush();
  void tick();

  /// Tells the others that the service is over.
  void announce(const wire::Failure& end);
  /// Why the service is over, if this has found out that it is.
  const std::optional<wire::Failure>& end() const { return end_; }

  /// "staging server 2 on node17".
  std::string name(NodeId node) const;

 private:
  struct Link {
    std::optional<wire::Channel> out;
    std::optional<wire::Channel> in;
    bool watching = true;
    std::uint64_t heard_bytes = 0;
    int silent_ticks = 0;
  };

  Link& open(NodeId node);
  void lose(NodeId node, const std::string& how);

  NodeId self_;
  wire::Directory directory_;
  Poller& poller_;
  bool is_persistent_;
  std::map<NodeId, Link> links_;
  std::set<NodeId> unflushed_;
  std::optional<wire::Failure> end_;
};

}  // namespace hetstage::server
