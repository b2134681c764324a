// A box of one step of a staged variable, through the C API.

#include <hetstage.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "storage/paging/node/registry.hpp"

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
  StagedDriver(const ummap_storage& storage, const Needs& needs, Registry& registry)
      : name_(storage.variable), step_(storage.step), fortran_(storage.flags & UMMAP_FORTRAN) {
    check(hetstage_dtype_resolve(storage.dtype, &dtype_, &element_bytes_));
    take_box(storage, needs);
    last_ = {needs.size_bytes - element_bytes_, static_cast<std::size_t>(element_bytes_)};
    stage_ = connect(storage.address, 0);
    if (!needs.reads) read_back_ = connect(storage.address, HETSTAGE_OUTSIDE);
    if (storage.address) address_ = storage.address;
    const Progress progress = check_step(needs);
    withholding_ = progress != Progress::complete;
    if (needs.writes) registration_ = registry.enter();
    if (progress == Progress::absent) {
      segment_bytes_ = needs.segment_bytes;
      made_.resize(last_.start / segment_bytes_ + 1);
    }
  }

  /// For a forked child, which only reads, from outside the workflow, and connects on first use.
  StagedDriver(const StagedDriver& other)
      : name_(other.name_),
        step_(other.step_),
        fortran_(other.fortran_),
        address_(other.address_),
        dtype_(other.dtype_),
        element_bytes_(other.element_bytes_),
        shape_(other.shape_),
        start_(other.start_),
        count_(other.count_),
        last_(other.last_),
        withheld_(other.withheld_) {}

  void read(Range range, std::byte* to) override {
    if (range.end() < last_.end()) return get(range, to);
    const std::lock_guard lock(last_mutex_);
    range.size -= withheld_.size();
    get(range, to);
    std::ranges::copy(withheld_, to + range.size);
  }

  void write(Range range, const std::byte* from) override {
    if (!is_first_write(range)) return write_withholding(range, from);
    // All maps of the same box lock the same key. It names the segment, so that other writes go on
    // while this put waits for room.
    registration_->with_lock(text(key(), ' ', listed_start(), ' ', range.start / segment_bytes_),
                             [&] {
                               check_unmade(range);
                               note_made(range);
                               write_withholding(range, from);
                             });
  }

  void flush() override {
    const std::lock_guard lock(last_mutex_);
    if (withheld_.empty()) return;
    put(last_, withheld_.data());
    withheld_.clear();
    withholding_ = false;
  }

  void with_lock(Range, const std::function<void()>& work) override {
    registration_->with_lock(key(), work);
  }

  std::shared_ptr<Driver> copy() override {
    const std::lock_guard lock(last_mutex_);
    return std::make_shared<StagedDriver>(*this);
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
  bool is_remote() const override { return true; }

 private:
  enum class Progress { absent, incomplete, complete };

  std::string key() const { return text(step_, ' ', name_); }

  std::string listed_start() const {
    std::string listed;
    for (const auto start : start_) listed += text(start, ',');
    return listed;
  }

  void write_withholding(Range range, const std::byte* from) {
    if (range.end() < last_.end()) return put(range, from);
    const std::lock_guard lock(last_mutex_);
    const auto size = range.size - (withholding_ ? last_.size : 0);
    put({range.start, size}, from);
    withheld_.assign(from + size, from + range.size);
  }

  bool is_first_write(Range range) {
    const std::lock_guard lock(made_mutex_);
    return !made_.empty() && !made_[range.start / segment_bytes_];
  }

  void note_made(Range range) {
    const std::lock_guard lock(made_mutex_);
    for (auto index = range.start / segment_bytes_; index * segment_bytes_ < range.end(); ++index) {
      made_[index] = true;
    }
  }

  /// Two maps that make the same box would each put zeros over what the other has computed.
  void check_unmade(Range range) {
    std::vector<std::byte> element(element_bytes_);
    try {
      get({range.start, element.size()}, element.data());
    } catch (const OsError&) {
      return;
    }
    fail(EBUSY, "another writer has put the same elements of step ", step_, " of '", name_,
         "' since this map began to make it. Give each map its own box of the step.");
  }

  hetstage_stage* reader() {
    const std::lock_guard lock(connecting_);
    if (!stage_) stage_ = connect(address_ ? address_->c_str() : nullptr, HETSTAGE_OUTSIDE);
    return (read_back_ ? read_back_ : stage_).get();
  }

  void get(Range range, std::byte* to) {
    // Only bytes that were there are ever read, so there is nothing to wait for.
    for_boxes(range, to, [&](const hetstage_array& array, const Vector& start) {
      const hetstage_selection box{.version = HETSTAGE_ABI, .start = start.data()};
      check(hetstage_get(reader(), name_.c_str(), step_, &array, &box, 0));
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

  /// For a task that may only write the variable.
  bool has_begun() const {
    const hetstage_step_info* info = nullptr;
    if (hetstage_info(read_back_.get(), name_.c_str(), step_, 0, &info) < 0) return false;
    hetstage_info_free(info);
    return true;
  }

  Progress check_step(const Needs& needs) const {
    const hetstage_step_info* found = nullptr;
    const auto status = hetstage_info(stage_.get(), name_.c_str(), step_, 0, &found);
    const bool absent = status == HETSTAGE_ERR_TIMEOUT || status == HETSTAGE_ERR_MISSING;
    if (!needs.reads && (absent || status == HETSTAGE_ERR_WORKFLOW)) {
      return absent || !has_begun() ? Progress::absent : Progress::incomplete;
    }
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
    return info->complete ? Progress::complete : Progress::incomplete;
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
  std::optional<std::string> address_;
  const char* dtype_ = nullptr;
  std::int64_t element_bytes_ = 0;
  Vector shape_;
  Vector start_;
  Vector count_;
  /// The last element of a new box is withheld until a flush. Otherwise evictions alone could
  /// complete the step, and readers would get an array that is half computed.
  Range last_;
  std::mutex last_mutex_;
  bool withholding_ = false;
  std::vector<std::byte> withheld_;
  /// If the step had not begun when it was mapped: which segments this map has put.
  std::vector<bool> made_;
  std::size_t segment_bytes_ = 0;
  std::mutex made_mutex_;
  std::shared_ptr<Registration> registration_;
  std::mutex connecting_;
  /// The map's own connection, so that a fault inside a put or get never waits for that call's.
  Connection stage_{nullptr, hetstage_close};
  /// Evicted segments of a new box are read back from outside the workflow. Otherwise they would
  /// count as delivered to a reader, and could not be written again.
  Connection read_back_{nullptr, hetstage_close};
};

}  // namespace

std::shared_ptr<Driver> open_staged_driver(const ummap_storage& storage, const Needs& needs,
                                           Registry& registry) {
  return std::make_shared<StagedDriver>(storage, needs, registry);
}

}  // namespace hetstage::paging
