#pragma once

#include "client/link.hpp"
#include "client/remote.hpp"
#include "client/transaction.hpp"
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

/// A block that has yet to be copied out of the caller's memory.
class Outgoing {
 public:
  /// Throws Error if the put's sizes make no sense.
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

 private:
  Membership membership_;
  Outgoing block_;
  Errand errand_;
};

/// A place in staging memory that the caller fills. It stays valid for as long as this lives.
class Reservation {
 public:
  Reservation(std::shared_ptr<Link> link, wire::Put put, Membership membership, const Wait& wait);

  const kernels::Target& target() const { return target_; }

  /// One of these may be called, once.
  void commit(const Wait& wait);
  void abandon();

 private:
  std::shared_ptr<Link> link_;
  Membership membership_;
  wire::Put put_;
  wire::Place place_;
  Call call_;
  std::optional<Scratch> stand_in_;  ///< For the place, over TCP.
  kernels::Target target_;
};

}  // namespace hetstage::client
