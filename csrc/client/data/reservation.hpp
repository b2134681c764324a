#pragma once

#include "client/data/put_operation.hpp"

namespace hetstage::client {

/// A place in staging memory that the caller fills. It stays valid for as long as this lives.
///
/// Private memory stands in for the place over TCP, where it shares a page with other blocks, and
/// where the caller wants a GPU's memory and is given the host's.
class Reservation {
 public:
  Reservation(std::shared_ptr<Session> session, wire::Put put, TransactionMember member,
              const Wait& wait, const std::optional<device::Context>& gpu);
  Reservation(Reservation&&) = default;
  ~Reservation();

  const kernels::Target& target() const { return target_; }

  /// One of these may be called, once. With `protect`, later writes to the target stay in this
  /// process. That costs the target's page tables, or on a GPU a copy, and so is for when the
  /// program may still write. Without it, a target on a GPU may move to a read-only address.
  void commit(bool protect, const Wait& wait);
  void abandon();

 private:
  std::int64_t size_bytes() const { return *put_.size_bytes(); }
  /// Whether the place can be mapped apart from all other blocks.
  bool has_own_pages() const;
  BlockSource contents() const;
  void commit_on_gpu(bool protect, const Wait& wait);

  std::shared_ptr<Session> session_;
  TransactionMember member_;
  wire::Put put_;
  wire::Placed placed_;
  Call call_;
  std::optional<ScratchBuffer> scratch_;
  kernels::Target target_;
  bool is_protected_ = false;
  std::unique_ptr<device::Buffer> gpu_scratch_;
  std::unique_ptr<device::Fence> gpu_;  ///< Set if the target is on one.
};

}  // namespace hetstage::client
