#pragma once

#include "client/data/transaction.hpp"
#include "client/transport/session.hpp"
#include "client/transport/tcp_arrays.hpp"
#include "device/transfer.hpp"

namespace hetstage::client {

/// Arrays in a device's memory. Whole elements are one field.
struct OnDevice {
  std::shared_ptr<const device::Transfer> transfer;
  std::vector<kernels::Field<kernels::Source>> fields;
};

/// The elements of a block in the caller's memory: whole, or an array for each field of a record.
using Contents =
    std::variant<kernels::Source, std::vector<kernels::Field<kernels::Source>>, OnDevice>;

/// Throws Error if the put's sizes make no sense: they must not overflow before the server sees
/// them.
const wire::Put& sized(const wire::Put& put);
/// Those of its place.
Dims block_strides(const wire::Put& put);
/// Once its data is in place a put only has to be indexed, so its time limit is over.
void await_commit(Call& call, const Wait& wait);

/// A block that has yet to be copied out of the caller's memory.
class Outgoing {
 public:
  Outgoing(const wire::Put& put, Contents contents);

  std::int64_t size_bytes() const { return product(shape_) * element_bytes_; }
  void copy_to(std::byte* data, device::InSegment place = {}) const;
  /// Fills a place that `call` has leased, and sends Commit.
  void deliver(Call& call, const wire::Place& place, const Wait& wait) const;
  /// Does what the first reply to its put asks for, and waits until the put has succeeded.
  void complete(Call& call, const wire::Reply& reply, const Wait& wait) const;

 private:
  Dims shape_;
  Dims strides_;
  std::size_t element_bytes_;
  Contents contents_;
};

/// A put that has been sent. If it goes before it is finished, the server takes it back.
class Writing {
 public:
  /// `contents` must stay as they are until `finish` returns.
  Writing(std::shared_ptr<Link> link, wire::Put put, Contents contents, Membership membership = {});

  /// Waits for a place, copies, and waits until the block is there for all to read.
  void finish(const Wait& wait);
  Errand& errand() { return errand_; }

 private:
  Membership membership_;
  Outgoing block_;
  Errand errand_;
};

}  // namespace hetstage::client
