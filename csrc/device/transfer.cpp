#include "device/transfer.hpp"

#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "device/pipeline.hpp"
#include "geometry/decompose.hpp"
#include "geometry/order.hpp"
#include "kernels/axes.hpp"

namespace hetstage::device {
namespace {

using kernels::Field;
using kernels::SimpleCopy;
using kernels::Source;
using kernels::Target;

/// Less than this is not worth pinning a chunk for; nor is less than this part of a range.
constexpr std::int64_t min_pinned_bytes = 32 << 10;
constexpr std::int64_t max_sparseness = 64;

/// The planes of rows that a DMA engine does well with. Others are read by a kernel.
constexpr std::int64_t min_row_bytes = 128;
constexpr std::int64_t min_plane_bytes = 128 << 10;
constexpr std::int64_t max_pitch_bytes = 1 << 30;

/// Records on the host and their fields on the device, on the fewest axes, in the order in which
/// the records lie: forwards, slowest axis first.
template <class Host, class Device>
struct Arrays {
  Host records;
  std::vector<Field<Device>> fields;
  Dims shape;
  std::int64_t record_bytes;

  Arrays(const Host& host, std::span<const Field<Device>> device, const Dims& extents,
         std::int64_t bytes)
      : records(host), fields(device.begin(), device.end()), shape(extents), record_bytes(bytes) {
    std::erase_if(fields, [](const auto& field) { return field.size_bytes == 0; });
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (records.strides[axis] >= 0) continue;
      kernels::reverse_axis(records, axis, shape[axis]);
      for (auto& field : fields) kernels::reverse_axis(field.array, axis, shape[axis]);
    }
    std::vector<Dims*> strides{&records.strides};
    for (auto& field : fields) strides.push_back(&field.array.strides);
    kernels::simplify(shape, strides);
    std::ranges::reverse(shape);
    for (Dims* each : strides) std::ranges::reverse(*each);
  }

  std::int64_t size_bytes() const { return product(shape) * record_bytes; }

  /// From the first byte of some records to the last.
  std::int64_t span_bytes(const Dims& extents) const {
    return dot(extents, records.strides) - dot(Dims(shape.size(), 1), records.strides) +
           record_bytes;
  }

  /// Whether both sides are the same run of bytes.
  bool is_contiguous_copy() const {
    return fields.size() == 1 && std::cmp_equal(fields[0].size_bytes, record_bytes) &&
           fields[0].array.strides == records.strides && span_bytes(shape) == size_bytes();
  }

  std::vector<Box> slabs() const {
    if (record_bytes > slab_bytes) {
      throw Error(ErrorCode::invalid, text("an element of a device array may have at most ",
                                           size_text(slab_bytes), ". Give it axes instead."));
    }
    return runs_of(shape, slab_bytes / record_bytes);
  }

  /// Of a slab in a slot's buffers.
  Dims packed_strides(const Box& slab) const {
    return dense_strides(slab.shape(), c_order(shape.size()), record_bytes);
  }
};

template <class Array>
Array from_corner(const Array& array, const Box& slab) {
  return {array.data + dot(slab.lo, array.strides), array.strides};
}

/// The records of a transfer as the device can reach them, if it can.
class Pinned {
 public:
  /// `place` is that of `given`, from which the arrays' start may have moved back.
  template <class Arrays>
  Pinned(const Arrays& arrays, const std::byte* given, InSegment place, const Context& context) {
    const auto span_bytes = arrays.span_bytes(arrays.shape);
    if (!place.segment ||
        arrays.size_bytes() < std::max(min_pinned_bytes, span_bytes / max_sparseness)) {
      return;
    }
    lock_ = std::unique_lock(place.segment->mutex());
    const auto begin = place.offset + (arrays.records.data - given);
    if (!place.segment->pin(begin, begin + span_bytes, context)) return;
    segment_ = place.segment;
    records_ = {segment_->data() + begin, arrays.records.strides};
  }

  explicit operator bool() const { return segment_ != nullptr; }
  std::byte* at(const Box& slab) const { return from_corner(records_, slab).data; }

  void queue_in(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) const {
    queue(to, from, to, bytes, stream);
  }
  void queue_out(std::byte* to, const std::byte* from, std::int64_t bytes, Stream stream) const {
    queue(to, from, from, bytes, stream);
  }

  /// Packs a slab, which may be a box of a larger block, into `to`. Its gaps are not moved.
  void queue_packing(const Target& to, const Box& slab, std::int64_t record_bytes,
                     Stream stream) const {
    const SimpleCopy copy(to, {at(slab), records_.strides}, slab.shape(), record_bytes);
    const auto row_bytes = copy.element_bytes, rows = copy.shape[0], pitch = copy.from.strides[0];
    if (product(copy.shape) == 1) return queue_out(to.data, copy.from.data, row_bytes, stream);
    if (row_bytes < min_row_bytes || row_bytes * rows < min_plane_bytes ||
        pitch > max_pitch_bytes) {
      return queue_elements(copy, stream);
    }
    kernels::for_each_offset(
        copy.shape, copy.to.strides, copy.from.strides, 1, [&](auto here, auto there) {
          for (std::int64_t row = 0, count = 0; row < rows;
               row += std::max<std::int64_t>(count, 1)) {
            std::byte* const packed = to.data + here + row * row_bytes;
            const std::byte* const from = copy.from.data + there + row * pitch;
            count = std::min(rows - row, segment_->pinned_bytes_from(from) / pitch);
            count > 0 ? queue_rows(packed, from, row_bytes, pitch, count, stream)
                      : queue_out(packed, from, row_bytes, stream);
          }
        });
  }

 private:
  void queue(std::byte* to, const std::byte* from, const std::byte* pinned, std::int64_t size_bytes,
             Stream stream) const {
    for (std::int64_t done = 0, bytes = 0; done < size_bytes; done += bytes) {
      bytes = std::min(size_bytes - done, segment_->pinned_bytes_from(pinned + done));
      queue_bytes(to + done, from + done, bytes, stream);
    }
  }

  std::unique_lock<std::mutex> lock_;
  PinnedSegment* segment_ = nullptr;
  Target records_;
};

}  // namespace

Transfer::Transfer(const Context& context, Access access)
    : context_(context), access_(std::move(access)) {
  const ContextScope current(context_);
  for (const Stream stream : access_.streams) events_.emplace_back(stream);
}

void Transfer::check_holds(const void* address) const {
  if (context_of(address) != context_) {
    throw Error(ErrorCode::invalid, "the arrays are on different devices. Move them to one.");
  }
}

void Transfer::await_earlier_work() const {
  if (events_.empty()) await_device();
  for (const Event& event : events_) event.await();
}

template <class Host, class Device, class Queue>
void Transfer::run_pipeline(const Host& records, InSegment place,
                            std::span<const Field<Device>> fields, const Dims& shape,
                            std::int64_t record_bytes, const Queue& queue) const {
  if (product(shape) * record_bytes == 0) return;
  const Arrays arrays(records, fields, shape, record_bytes);
  const ContextScope current(context_);
  await_earlier_work();
  const Pinned pinned(arrays, records.data, place, context_);
  Pipeline slots;
  queue(arrays, pinned, slots);
  slots.finish();
}

void Transfer::download(const Target& records, InSegment place, std::span<const Field<Source>> from,
                        const Dims& shape, std::int64_t record_bytes) const {
  const auto queue = [&](const auto& arrays, const Pinned& pinned, Pipeline& slots) {
    if (pinned && arrays.is_contiguous_copy()) {
      return pinned.queue_in(pinned.at(Box::whole(arrays.shape)), arrays.fields[0].array.data,
                             arrays.size_bytes(), slots.next().stream());
    }
    for (const Box& slab : arrays.slabs()) {
      Slot& slot = slots.next();
      for (const auto& [offset_bytes, size_bytes, array] : arrays.fields) {
        const SimpleCopy copy({slot.scratch() + offset_bytes, arrays.packed_strides(slab)},
                              from_corner(array, slab), slab.shape(), size_bytes);
        access_.kernel ? access_.kernel(copy) : queue_elements(copy, slot.stream());
      }
      const auto size_bytes = slab.volume() * record_bytes;
      if (pinned) {
        pinned.queue_in(pinned.at(slab), slot.scratch(), size_bytes, slot.stream());
      } else {
        queue_bytes(slot.bounce(), slot.scratch(), size_bytes, slot.stream());
        slot.on_completion = [to = from_corner(arrays.records, slab).data, &slot, size_bytes] {
          std::memcpy(to, slot.bounce(), size_bytes);
        };
      }
    }
  };
  run_pipeline(records, place, from, shape, record_bytes, queue);
}

void Transfer::upload(std::span<const Field<Target>> to, const Source& records, InSegment place,
                      const Dims& shape, std::int64_t record_bytes) const {
  const auto queue = [&](const auto& arrays, const Pinned& pinned, Pipeline& slots) {
    if (pinned && arrays.is_contiguous_copy()) {
      return pinned.queue_out(arrays.fields[0].array.data, pinned.at(Box::whole(arrays.shape)),
                              arrays.size_bytes(), slots.next().stream());
    }
    for (const Box& slab : arrays.slabs()) {
      Slot& slot = slots.next();
      const Dims extents = slab.shape(), packed = arrays.packed_strides(slab);
      const auto size_bytes = slab.volume() * record_bytes;
      if (!pinned) {
        kernels::copy({slot.bounce(), packed}, from_corner(arrays.records, slab), extents,
                      record_bytes);
        queue_bytes(slot.scratch(), slot.bounce(), size_bytes, slot.stream());
      } else {
        pinned.queue_packing({slot.scratch(), packed}, slab, record_bytes, slot.stream());
      }
      std::vector<SimpleCopy> copies;
      for (const auto& [offset_bytes, field_bytes, array] : arrays.fields) {
        copies.emplace_back(from_corner(array, slab), Source{slot.scratch() + offset_bytes, packed},
                            extents, field_bytes);
      }
      if (access_.kernel) {
        slot.on_completion = [this, copies] { std::ranges::for_each(copies, access_.kernel); };
      } else {
        for (const SimpleCopy& copy : copies) queue_elements(copy, slot.stream());
      }
    }
  };
  run_pipeline(records, place, to, shape, record_bytes, queue);
}

void Transfer::copy(std::span<const SimpleCopy> copies) const {
  if (copies.empty()) return;
  const ContextScope current(context_);
  await_earlier_work();
  Pipeline slots;
  const Stream stream = slots.next().stream();
  for (const SimpleCopy& copy : copies) {
    if (copy.size_bytes() == 0) continue;
    const bool is_for_callers_kernel = access_.kernel && product(copy.shape) > 1;
    is_for_callers_kernel ? access_.kernel(copy) : queue_elements(copy, stream);
  }
  slots.finish();
}

void Transfer::run_in_stream_order(Stream stream, const std::function<void()>& work) const {
  const ContextScope current(context_);
  if (events_.empty()) await_device();
  for (const Event& event : events_) event.make_wait(stream);
  work();
  const Event done(stream);
  if (events_.empty()) done.await();
  for (const Stream own : access_.streams) done.make_wait(own);
}

}  // namespace hetstage::device
