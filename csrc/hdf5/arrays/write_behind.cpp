#include "hdf5/arrays/write_behind.hpp"

#include <atomic>
#include <ranges>

#include "hdf5/library/dataspace.hpp"

namespace hetstage::hdf5 {
namespace {

/// Beyond this, the further copy costs more than the round trips.
constexpr std::int64_t max_behind_bytes = 512 << 10;
constexpr std::int64_t buffer_bytes = 2 << 20, line_bytes = 64;
constexpr std::size_t max_pending_puts = 64;

/// The buffer that was used last, by any file. It is still in the cache.
std::atomic<std::byte*> spare_buffer = nullptr;

}  // namespace

void WriteBehind::start(const ElementSource& to, const std::string& dtype, const Box& box,
                        const StridedView& from) {
  const Dims shape = box.shape();
  const std::int64_t element_bytes = size_of_dtype(dtype),
                     size_bytes = box.volume() * element_bytes;
  if (size_bytes > max_behind_bytes || to.shape != shape ||
      from.strides_bytes != dense(from.data, shape, element_bytes).strides_bytes) {
    return put(to, dtype, box, from);
  }
  const bool is_full =
      pending_.size() == max_pending_puts || used_bytes_ + size_bytes > buffer_bytes;
  if (is_full || !failure_.empty()) wait_all();
  if (!buffer_) buffer_.reset(spare_buffer.exchange(nullptr));
  if (!buffer_) buffer_ = std::make_unique_for_overwrite<std::byte[]>(buffer_bytes);
  std::byte* const copy = buffer_.get() + used_bytes_;
  std::copy_n(from.data, size_bytes, copy);
  used_bytes_ += (size_bytes + line_bytes - 1) / line_bytes * line_bytes;
  pending_.push_back({to, dtype, box, {copy, from.strides_bytes}});
}

void WriteBehind::wait_all() {
  if (!pending_.empty() && process_ == ::getpid()) put_pending();
  if (!failure_.empty()) refuse(failure_);
}

void WriteBehind::put_pending() {
  std::vector<hetstage_request*> requests;
  try {
    for (const auto& [to, dtype, box, from] : std::exchange(pending_, {}))
      requests.push_back(start_put(hetstage_put_async, to, dtype, box, from));
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
  // The last one first, so that this thread is woken once.
  for (hetstage_request*& request : requests | std::views::reverse) {
    if (hetstage_wait(&request) < 0) failure_ = hetstage_last_error();
  }
  used_bytes_ = 0;
  delete[] spare_buffer.exchange(buffer_.release());
}

}  // namespace hetstage::hdf5
