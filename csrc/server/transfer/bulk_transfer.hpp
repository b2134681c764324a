#pragma once

#include <map>

#include "server/store/context.hpp"

namespace hetstage::server {

/// Moves bytes of the pool between servers, and keeps their space while they move.
///
/// The receiver learns of a BulkHandle only after the send has begun, and always receives it, so no
/// transfer is ever cancelled.
class BulkTransfer {
 public:
  /// Up to this size, bytes travel in the message, which saves waking the thread that drives MPI.
  static constexpr std::int64_t max_inline_bytes = 64 << 10;

  explicit BulkTransfer(const StoreContext& context) : context_(context) {}

  BulkHandle send(NodeId peer, SpacePtr space, std::int64_t offset, std::int64_t bytes);

  /// `space` must be backed, and have the handle's size.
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
