#pragma once

#include <functional>
#include <vector>

#include "device/pinned_segment.hpp"

namespace hetstage::device {

/// Does a copy within the device's memory, and returns when it is done.
using Kernel = std::function<void(const kernels::SimpleCopy&)>;

struct Access {
  /// The streams whose work so far must come first. With none, that is all work on the device.
  std::vector<Stream> streams;
  /// For changes of layout, in place of `queue_elements`. It is called by the thread that copies.
  Kernel kernel;
};

/// Moves a caller's arrays between a device and staging. Any thread may use it; failures throw
/// Error. The CPU never touches the arrays, and the device changes their layout.
class Transfer {
 public:
  Transfer(const Context& context, Access access);

  const Context& context() const { return context_; }
  /// Throws unless `address` is on this device too.
  void check_holds(const void* address) const;

  // These three return when the copy is complete. Whole elements are one field at offset 0.

  /// Fills records on the host, which are dense, and which the fields cover.
  void download(const kernels::Target& records, InSegment place,
                std::span<const kernels::Field<kernels::Source>> from, const Dims& shape,
                std::int64_t record_bytes) const;

  void upload(std::span<const kernels::Field<kernels::Target>> to, const kernels::Source& records,
              InSegment place, const Dims& shape, std::int64_t record_bytes) const;

  /// Between the arrays and memory that the device has mapped.
  void copy(std::span<const kernels::SimpleCopy> copies) const;

  /// Has what `work` queues on `stream` take its turn in the arrays' own streams. If those are not
  /// known, it is waited for.
  void run_in_stream_order(Stream stream, const std::function<void()>& work) const;

 private:
  /// With the context current.
  void await_earlier_work() const;
  /// What both directions do around `queue`: waits for earlier work, pins, and waits for the
  /// pipeline.
  template <class Host, class Device, class Queue>
  void run_pipeline(const Host& records, InSegment place,
                    std::span<const kernels::Field<Device>> fields, const Dims& shape,
                    std::int64_t record_bytes, const Queue& queue) const;

  Context context_;
  Access access_;
  std::vector<Event> events_;
};

}  // namespace hetstage::device
