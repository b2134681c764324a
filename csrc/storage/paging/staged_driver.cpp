// A box of one step of a staged variable, through the C API.

#include <hetstage.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "storage/paging/driver.hpp"

namespace hetstage::paging {
namespace {

using Vector = std::vector<std::int64_t>;

constexpr double connect_seconds = 10;

void check(hetstage_status status) {
  if (status >= 0) return;
  const int code = status == HETSTAGE_ERR_FULL      ? ENOSPC
                   : status == HETSTAGE_ERR_MISSING ? ENODATA
                   : status >= HETSTAGE_ERR_TYPE    ? EINVAL
                                                    : EIO;
  fail(code, hetstage_last_error());
}

using Connection = std::unique_ptr<hetstage_stage, decltype(&hetstage_close)>;

Connection connect(const char* address, std::uint32_t flags) {
  const hetstage_connect_options options{.version = HETSTAGE_ABI, .flags = flags};
  hetstage_stage* stage = nullptr;
  check(hetstage_connect(address, &options, connect_seconds, &stage));
  return {stage, hetstage_close};
}

class StagedDriver final : public Driver {
 public:
  StagedDriver(const ummap_storage& storage, const Needs& needs)
      : name_(storage.variable), step_(storage.step), fortran_(storage.flags & UMMAP_FORTRAN) {
    check(hetstage_dtype_resolve(storage.dtype, &dtype_, &element_bytes_));
    take_box(storage, needs);
    last_ = {needs.size_bytes - element_bytes_, static_cast<std::size_t>(element_bytes_)};
    stage_ = connect(storage.address, 0);
    if (!needs.reads) read_back_ = connect(storage.address, HETSTAGE_OUTSIDE);
    withholding_ = !check_step(needs);
  }

  void read(Range range, std::byte* to) override {
    if (range.end() < last_.end()) return get(range, to);
    const std::lock_guard lock(last_mutex_);
    range.size -= withheld_.size();
    get(range, to);
    std::ranges::copy(withheld_, to + range.size);
  }

  void write(Range range, const std::byte* from) override {
    if (range.end() < last_.end()) return put(range, from);
    const std::lock_guard lock(last_mutex_);
    const auto size = range.size - (withholding_ ? last_.size : 0);
    put({range.start, size}, from);
    withheld_.assign(from + size, from + range.size);
  }

  void flush() override {
    const std::lock_guard lock(last_mutex_);
    if (withheld_.empty()) return;
    put(last_, withheld_.data());
    withheld_.clear();
    withholding_ = false;
  }

  bool collides_with(const Driver& other) const override {
    const auto* staged = dynamic_cast<const StagedDriver*>(&other);
    if (!staged || staged->name_ != name_ || staged->step_ != step_) return false;
    if (staged->start_ == start_ && staged->count_ == count_ && staged->fortran_ == fortran_) {
      return false;
    }
    for (std::size_t axis = 0; axis < std::min(start_.size(), staged->start_.size()); ++axis) {
      if (start_[axis] >= staged->start_[axis] + staged->count_[axis] ||
          staged->start_[axis] >= start_[axis] + count_[axis]) {
        return false;
      }
    }
    return true;
  }

  std::size_t unit_bytes() const override { return element_bytes_; }
  bool is_file() const override { return false; }

 private:
  void get(Range range, std::byte* to) const {
    // Only bytes that were there are ever read, so there is nothing to wait for.
    for_boxes(range, to, [&](const hetstage_array& array, const Vector& start) {
      const hetstage_selection box{.version = HETSTAGE_ABI, .start = start.data()};
      check(hetstage_get((read_back_ ? read_back_ : stage_).get(), name_.c_str(), step_, &array,
                         &box, 0));
    });
  }

  void put(Range range, const std::byte* from) const {
    for_boxes(range, from, [&](const hetstage_array& array, const Vector& start) {
      const hetstage_placement where{HETSTAGE_ABI, start.data(), shape_.data()};
      check(hetstage_put(stage_.get(), name_.c_str(), step_, &array, &where, HETSTAGE_FOREVER));
    });
  }

  void take_box(const ummap_storage& storage, const Needs& needs) {
    if (storage.ndim < 1 || storage.ndim > HETSTAGE_MAX_DIMS || !storage.shape) {
      fail(EINVAL, "a map of '", name_, "' needs a shape of 1 to 16 dimensions.");
    }
    shape_.assign(storage.shape, storage.shape + storage.ndim);
    std::size_t size_bytes = element_bytes_;
    for (int axis = 0; axis < storage.ndim; ++axis) {
      const auto start = start_.emplace_back(storage.start ? storage.start[axis] : 0);
      const auto room = start < 0 || start > shape_[axis] ? 0 : shape_[axis] - start;
      const auto count = count_.emplace_back(storage.count ? storage.count[axis] : room);
      if (count < 1 || count > room || __builtin_mul_overflow(size_bytes, count, &size_bytes)) {
        fail(EINVAL, "the box of '", name_, "' is empty or out of bounds on axis ", axis, ".");
      }
    }
    if (size_bytes != needs.size_bytes) {
      fail(EINVAL, "the box of '", name_, "' has ", size_bytes, " bytes, but the map has ",
           needs.size_bytes, ". Make them equal.");
    }
    if (needs.segment_bytes % element_bytes_ != 0) {
      fail(EINVAL, "segments of ", needs.segment_bytes, " bytes would split elements of ",
           element_bytes_, ". Use a multiple of that and of the page size.");
    }
  }

  /// Whether it is complete.
  bool check_step(const Needs& needs) const {
    const hetstage_step_info* found = nullptr;
    const auto status = hetstage_info(stage_.get(), name_.c_str(), step_, 0, &found);
    const bool absent = status == HETSTAGE_ERR_TIMEOUT || status == HETSTAGE_ERR_MISSING;
    if (!needs.reads && (absent || status == HETSTAGE_ERR_WORKFLOW)) return false;
    if (!absent) check(status);
    const std::unique_ptr<const hetstage_step_info, decltype(&hetstage_info_free)> info(
        found, hetstage_info_free);
    if (needs.reads && (absent || !info->complete)) {
      fail(ENODATA, "step ", step_, " of '", name_, "' is not complete. Wait for it with `steps`.");
    }
    if (std::string_view(info->dtype) != dtype_ ||
        Vector(info->shape, info->shape + info->ndim) != shape_) {
      fail(EINVAL, "step ", step_, " of '", name_, "' has another dtype or shape than the map.");
    }
    return info->complete;
  }

  /// Cuts a range into the few boxes that lie in it one after another.
  template <class Visit>
  void for_boxes(Range range, const std::byte* data, const Visit& visit) const {
    const int ndim = count_.size();
    std::int64_t at = range.start / element_bytes_;
    for (const std::int64_t end = range.end() / element_bytes_; at < end;) {
      Vector start = start_;
      Vector count(ndim, 1);
      std::int64_t elements = 1;
      std::int64_t rest = at;
      bool whole = true;  // Whether the box spans all faster axes.
      for (int n = 0; n < ndim; ++n) {
        const int axis = fortran_ ? n : ndim - 1 - n;
        const auto index = rest % count_[axis];
        rest /= count_[axis];
        start[axis] += index;
        if (!whole) continue;
        count[axis] = std::min(count_[axis] - index, (end - at) / elements);
        elements *= count[axis];
        whole = count[axis] == count_[axis];
      }
      visit({.version = HETSTAGE_ABI,
             .ndim = ndim,
             .dtype = dtype_,
             .data = const_cast<std::byte*>(data),
             .shape = count.data(),
             .layout = fortran_ ? "F" : "C"},
            start);
      at += elements;
      data += elements * element_bytes_;
    }
  }

  std::string name_;
  std::int64_t step_;
  bool fortran_;
  const char* dtype_ = nullptr;
  std::int64_t element_bytes_ = 0;
  Vector shape_;
  Vector start_;
  Vector count_;
  /// A new box's last element waits here for a flush. Evictions alone would otherwise complete the
  /// step, and hand readers an array that is half computed.
  Range last_;
  std::mutex last_mutex_;
  bool withholding_ = false;
  std::vector<std::byte> withheld_;
  /// Its own, so that a fault inside a put or get never waits for that call's connection.
  Connection stage_{nullptr, hetstage_close};
  /// A new box gets back what it has evicted from outside the workflow. Otherwise that would count
  /// as given to a reader, and could not be written again.
  Connection read_back_{nullptr, hetstage_close};
};

}  // namespace

std::shared_ptr<Driver> open_staged(const ummap_storage& storage, const Needs& needs) {
  return std::make_shared<StagedDriver>(storage, needs);
}

}  // namespace hetstage::paging
