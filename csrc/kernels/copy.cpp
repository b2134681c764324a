#include "kernels/copy.hpp"

#include <algorithm>
#include <cstdlib>

#include "kernels/copy_bytes.hpp"
#include "kernels/elements.hpp"
#include "kernels/plan.hpp"
#include "kernels/threads.hpp"

namespace hetstage::kernels {
namespace {

/// Up to this size, planning would take longer than any copy.
constexpr std::int64_t max_unplanned_bytes = 4096;
/// Below this size, waiting for streamed stores costs more than it saves on a shared target.
constexpr std::int64_t min_shared_bytes = 4 << 10;
/// Rows of this length fill a vector, so a plan cannot move them with fewer instructions.
constexpr std::int64_t min_row_bytes = lane_bytes;
/// Streaming a shorter row into a target with gaps would mostly write parts of cache lines.
constexpr std::int64_t min_streamed_row_bytes = 4 * line_bytes;

void run(Job job, const Options& options) {
  const Plan plan(std::move(job), options);
  run_on_threads(plan.pieces(), [&](unsigned piece) { plan.run(piece); });
}

/// Whether these are the strides of a dense array in C or Fortran order.
bool is_dense(const Dims& shape, const Dims& strides, std::int64_t element_bytes) {
  const auto ndim = shape.size();
  const bool is_fortran = ndim > 0 && strides[0] == element_bytes;
  for (std::size_t depth = 0; depth < ndim; ++depth) {
    const auto axis = is_fortran ? depth : ndim - 1 - depth;
    if (strides[axis] != element_bytes) return false;
    element_bytes *= shape[axis];
  }
  return true;
}

/// Whether it only moves rows, in the order that they have in both arrays, and gains nothing from
/// bypassing the cache.
bool is_plain_loop(const SimpleCopy& copy, const Options& options) {
  const auto magnitude = [](std::int64_t stride) { return std::abs(stride); };
  if (copy.element_bytes < min_row_bytes) return false;
  if (!std::ranges::is_sorted(copy.from.strides, {}, magnitude)) return false;
  const bool has_gaps = copy.to.strides[0] > copy.element_bytes;
  return (has_gaps && copy.element_bytes < min_streamed_row_bytes) ||
         !is_streamed(copy.size_bytes(), product(copy.shape) == 1, options);
}

}  // namespace

void copy(const Target& to, const Source& from, const Dims& shape, std::size_t element_bytes,
          const Options& options) {
  const std::int64_t size_bytes = product(shape) * element_bytes;
  if (size_bytes == 0) return;
  const bool is_serial = piece_count(size_bytes, options) == 1;
  if (is_serial && to.strides == from.strides && is_dense(shape, to.strides, element_bytes) &&
      !is_streamed(size_bytes, true, options)) {
    return options.is_shared && size_bytes >= min_shared_bytes
               ? active_isa().copy_shared(to.data, from.data, size_bytes)
               : copy_bytes(to.data, from.data, size_bytes);
  }
  const SimpleCopy simple(to, from, shape, element_bytes);
  if (size_bytes <= max_unplanned_bytes || (is_serial && is_plain_loop(simple, options))) {
    return copy_unplanned(simple);
  }
  run(copy_job(simple), options);
}

void split_fields(std::span<const Field<Target>> to, const Source& records, const Dims& shape,
                  std::size_t, const Options& options) {
  run(split_job(to, records, shape), options);
}

void join_fields(const Target& records, std::span<const Field<Source>> from, const Dims& shape,
                 std::size_t record_bytes, const Options& options) {
  run(join_job(records, from, shape, record_bytes), options);
}

}  // namespace hetstage::kernels
