#pragma once

#include <set>
#include <unordered_map>

#include "server/io/poller.hpp"
#include "server/node.hpp"

namespace hetstage::server {

/// The sockets to this server's movers.
///
/// A transfer's chunks are dealt out to them in turn, beginning with one that its tag selects. All
/// servers have as many, so the movers at the two ends of a chunk have the same number.
class MoverLinks {
 public:
  MoverLinks(std::vector<Descriptor> sockets, Poller& poller);

  void submit(const Transfer& transfer, const pool::Segment& segment);
  /// Tells the node of the transfers that are over. Throws if the mover has failed or died.
  void poll(std::uint32_t mover, Node& node);

 private:
  struct Link {
    wire::Channel channel;
    bool watching = false;
    std::set<wire::SegmentId> segments;  ///< Those that it has been given.
  };

  void flush(std::uint32_t mover);

  Poller& poller_;
  std::deque<Link> links_;
  std::unordered_map<std::uint64_t, std::size_t> shares_left_;  ///< By transfer.
};

}  // namespace hetstage::server
