#include "hdf5/arrays/write_behind.hpp"

#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {
namespace {

/// Beyond this, the further copy costs more than the round trips.
constexpr std::int64_t max_behind_bytes = 512 << 10;
constexpr std::size_t max_pending_puts = 16;

}  // namespace

WriteBehind::~WriteBehind() {
  if (process_ != ::getpid()) return;
  for (PendingPut& pending : pending_) hetstage_cancel(&pending.request);
}

void WriteBehind::start(const ElementSource& to, const std::string& dtype, const Box& box,
                        const StridedView& from) {
  const Dims shape = box.shape();
  const std::int64_t element_bytes = size_of_dtype(dtype),
                     size_bytes = box.volume() * element_bytes;
  if (size_bytes > max_behind_bytes || to.shape != shape ||
      from.strides_bytes != dense(from.data, shape, element_bytes).strides_bytes) {
    return put(to, dtype, box, from);
  }
  reduce_to(max_pending_puts - 1);
  PendingPut pending{std::move(spare_)};
  pending.elements.assign(from.data, from.data + size_bytes);
  pending.request =
      start_put(hetstage_put_async, to, dtype, box, {pending.elements.data(), from.strides_bytes});
  pending_.push_back(std::move(pending));
}

void WriteBehind::wait_all() { reduce_to(0); }

void WriteBehind::reduce_to(std::size_t count) {
  while (!pending_.empty() && process_ == ::getpid()) {
    auto& [elements, request] = pending_.front();
    const auto status = pending_.size() > count ? hetstage_wait(&request) : hetstage_test(&request);
    if (status == HETSTAGE_PENDING) break;
    if (status < 0 && failure_.empty()) failure_ = hetstage_last_error();
    spare_ = std::move(elements);
    pending_.pop_front();
  }
  if (!failure_.empty()) refuse(failure_);
}

}  // namespace hetstage::hdf5
