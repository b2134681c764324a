#pragma once

#include "client/data/transaction.hpp"
#include "client/transport/session.hpp"
#include "client/transport/tcp_arrays.hpp"
#include "device/transfer.hpp"

namespace hetstage::client {

/// Arrays in a device's memory. Whole elements are one field.
struct DeviceSource {
  std::shared_ptr<const device::Transfer> transfer;
  std::vector<kernels::Field<kernels::Source>> fields;
};

/// The elements of a block in the caller's memory: whole, or an array for each field of a record.
using BlockSource =
    std::variant<kernels::Source, std::vector<kernels::Field<kernels::Source>>, DeviceSource>;

void copy_block(const kernels::Target& block, const BlockSource& source, const Dims& shape,
                std::size_t element_bytes, device::InSegment place = {});

/// Throws Error if the put's sizes make no sense: they must not overflow before the server sees
/// them.
const wire::Put& sized(const wire::Put& put);
/// Those of its place.
Dims block_strides(const wire::Put& put);
/// Once its data is in place a put only has to be indexed, so its time limit is over.
void await_commit(Call& call, const Wait& wait);

/// A block that has yet to be copied out of the caller's memory.
class OutgoingBlock {
 public:
  OutgoingBlock(const wire::Put& put, BlockSource source);

  std::int64_t size_bytes() const { return product(shape_) * element_bytes_; }
  void copy_to(std::byte* data, device::InSegment place = {}) const;
  /// Fills a place that `call` has leased, and sends Commit.
  void deliver(Call& call, const wire::Placed& placed, const Wait& wait) const;
  /// Does what the first reply to its put asks for, and waits until the put has succeeded.
  void complete(Call& call, const wire::Reply& reply, const Wait& wait) const;

 private:
  void copy_on_gpu(Connection& connection, const wire::Place& place) const;

  Dims shape_;
  Dims strides_;
  std::size_t element_bytes_;
  BlockSource source_;
};

/// A put that has been sent. If it goes before it is finished, the server takes it back.
class PutOperation {
 public:
  /// `source` must stay as it is until `finish` returns.
  PutOperation(std::shared_ptr<Session> session, wire::Put put, BlockSource source,
               TransactionMember member = {});

  /// Waits for a place, copies, and waits until the block is there for all to read.
  void finish(const Wait& wait);
  RetryableCall& retryable() { return retryable_; }

 private:
  TransactionMember member_;
  OutgoingBlock block_;
  RetryableCall retryable_;
};

}  // namespace hetstage::client
