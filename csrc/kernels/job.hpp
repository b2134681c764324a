#pragma once

// Copies, splits and joins in one form.

#include <span>
#include <vector>

#include "kernels/copy.hpp"

namespace hetstage::kernels {

/// A source array, and the bytes of each target element that it supplies.
struct Part {
  Source from;
  std::int64_t offset_bytes = 0;
  std::int64_t size_bytes = 0;
};

/// A target array. The bytes of an element that no part supplies become zero.
struct Output {
  Target to;
  std::int64_t element_bytes = 0;
  std::vector<Part> parts;

  /// Whether one part supplies all of each element.
  bool is_whole() const { return parts.size() == 1 && parts[0].size_bytes == element_bytes; }
  /// Whether some byte of an element has no part.
  bool has_gaps() const;
};

/// The bytes of a source array's elements that some part reads.
struct Input {
  Source from;
  std::int64_t size_bytes = 0;
};

/// A copy has one output of one part, a split many outputs, a join many parts. The axes are
/// simplified, and nothing in it is empty: a job that writes nothing has no outputs.
struct Job {
  Dims shape;
  std::vector<Output> outputs;
  std::vector<Input> inputs;

  /// The bytes that it writes for each position.
  std::int64_t element_bytes() const;
  std::int64_t size_bytes() const { return element_bytes() * product(shape); }
};

/// Makes a source or a target run the other way along an axis.
template <class Array>
void reverse_axis(Array& array, std::size_t axis, std::int64_t extent) {
  array.data += (extent - 1) * array.strides[axis];
  array.strides[axis] = -array.strides[axis];
}

/// A copy with simplified axes, whose elements are as long as both arrays are contiguous.
struct SimpleCopy {
  SimpleCopy(const Target& to, const Source& from, const Dims& shape, std::size_t element_bytes);

  std::int64_t size_bytes() const { return product(shape) * element_bytes; }

  Target to;
  Source from;
  Dims shape;
  std::int64_t element_bytes;
};

Job copy_job(const SimpleCopy& copy);
Job split_job(std::span<const Field<Target>> to, const Source& records, const Dims& shape);
Job join_job(const Target& records, std::span<const Field<Source>> from, const Dims& shape,
             std::size_t record_bytes);

}  // namespace hetstage::kernels
