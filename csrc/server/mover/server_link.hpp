#pragma once

#include <chrono>
#include <map>

#include "pool/mapping.hpp"
#include "server/core/transfers.hpp"
#include "wire/channel.hpp"

namespace hetstage::server {

/// A mover's share of a transfer.
struct Share {
  Transfer transfer;
  std::shared_ptr<pool::Mapping> mapping;
  bool on_disk = false;
  std::size_t begun = 0;  ///< Of its chunks.
  std::size_t ended = 0;

  bool has_begun_all() const { return begun == transfer.chunks.size(); }
};

/// A mover's socket to its server, and the segments that have come through it.
class ServerLink {
 public:
  /// The socket must block.
  explicit ServerLink(Descriptor socket) : channel_(std::move(socket)) {}

  /// The new shares, which it awaits for up to `longest_wait`; nothing once the server has gone.
  std::optional<std::vector<Share>> take(std::chrono::duration<double> longest_wait);
  void report(const MoverReport& report);
  void await_hangup();

 private:
  struct Segment {
    Descriptor file;
    wire::NewSegment about;
    std::shared_ptr<pool::Mapping> mapping;
    std::int64_t discards = 0;  ///< When it was mapped.
  };

  Share map(Transfer transfer);

  wire::Channel channel_;
  std::map<wire::SegmentId, Segment> segments_;
};

}  // namespace hetstage::server
