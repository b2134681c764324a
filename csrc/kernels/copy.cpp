#include "kernels/copy.hpp"

#include <cstring>
#include <future>
#include <vector>

#include "kernels/elements.hpp"
#include "kernels/plan.hpp"

namespace hetstage::kernels {
namespace {

/// Up to this size, planning would take longer than copying.
constexpr std::int64_t max_unplanned_bytes = 4096;

void run(Job job, const Options& options) {
  const Plan plan(std::move(job), options);
  std::vector<std::future<void>> others;
  for (unsigned piece = 1; piece < plan.pieces(); ++piece) {
    // A piece for which no thread can be started runs in `get`.
    others.push_back(std::async(std::launch::async | std::launch::deferred,
                                [&plan, piece] { plan.run(piece); }));
  }
  plan.run(0);
  for (auto& other : others) other.get();
}

}  // namespace

void copy(const Target& to, const Source& from, const Dims& shape, std::size_t element_bytes,
          const Options& options) {
  const std::int64_t size_bytes = product(shape) * element_bytes;
  if (size_bytes == 0) return;
  const SimpleCopy simple(to, from, shape, element_bytes);
  if (size_bytes > max_unplanned_bytes) return run(copy_job(simple), options);
  if (simple.element_bytes == size_bytes)
    return void(std::memcpy(simple.to.data, simple.from.data, size_bytes));
  const ElementLoop loop(simple.shape, simple.to.strides, simple.from.strides,
                         simple.element_bytes);
  Prefetcher none;
  loop(simple.to.data, simple.from.data, none);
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
