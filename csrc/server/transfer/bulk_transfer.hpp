#pragma once

#include <map>

#include "server/store/context.hpp"
#include "server/transfer/chunks.hpp"

namespace hetstage::server {

/// Moves bytes of the pool between servers, and keeps their space while they move.
///
/// The receiver learns of a BulkHandle only after the send has begun, and always receives it, so no
/// transfer is ever cancelled.
class BulkTransfer {
 public:
  explicit BulkTransfer(const StoreContext& context) : context_(context) {}

  /// The chunks are read from `space`, and their ranges ascend.
  BulkHandle send(NodeId peer, SpacePtr space, std::vector<Chunk> chunks);

  /// `space` must be backed, and hold the handle's bytes.
  void receive(const BulkHandle& bulk, SpacePtr space, std::function<void()> done);

  void transferred(std::uint64_t id);
  bool busy() const { return !moving_.empty(); }

 private:
  struct Moving {
    SpacePtr space;
    std::function<void()> done;
  };

  const StoreContext& context_;
  std::map<std::uint64_t, Moving> moving_;
  std::uint64_t last_id_ = 0;
};

}  // namespace hetstage::server
