#pragma once

#include "client/data/put_operation.hpp"

namespace hetstage::client {

/// A place in staging memory that the caller fills. It stays valid for as long as this lives.
///
/// Private memory stands in for the place over TCP, and where it shares a page with other blocks.
class Reservation {
 public:
  Reservation(std::shared_ptr<Session> session, wire::Put put, TransactionMember member,
              const Wait& wait);
  Reservation(Reservation&&) = default;
  ~Reservation();

  const kernels::Target& target() const { return target_; }

  /// One of these may be called, once. With `protect`, later writes to the target stay in this
  /// process. That costs the target's page tables, and so is for when the program may still write.
  void commit(bool protect, const Wait& wait);
  void abandon();

 private:
  std::int64_t size_bytes() const { return *put_.size_bytes(); }
  /// Whether the place can be mapped apart from all other blocks.
  bool has_own_pages() const;

  std::shared_ptr<Session> session_;
  TransactionMember member_;
  wire::Put put_;
  wire::Place place_;
  Call call_;
  std::optional<ScratchBuffer> scratch_;
  kernels::Target target_;
  bool is_protected_ = false;
};

}  // namespace hetstage::client
