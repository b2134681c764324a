#pragma once

#include <bit>
#include <cstring>
#include <span>

#include "route/cursor.hpp"
#include "route/prefetch.hpp"

namespace hetstage::route {

/// Of the blocks in a slot.
inline constexpr std::int64_t block_alignment = 64;

/// One put. Its geometry follows it in the log; its elements, and then its attrs, are in a slot.
struct Entry {
  Step step = -1;
  std::int64_t steps_before = 0;  ///< That the log has had.
  std::int64_t bytes_before = 0;  ///< Of their elements, and of the step's earlier puts.
  std::int64_t time = 0;          ///< Orders the puts of different ranks.
  std::uint64_t transaction = 0;
  std::int64_t offset = 0;
  std::int64_t size_bytes = 0;
  std::int32_t attrs_bytes = 0;
  std::int32_t is_last = false;  ///< Of its rank's plain puts in this step.
  std::int64_t index = 0;
  std::uint64_t check = 0;  ///< Shows if the entry has been overwritten by accident.

  std::uint64_t compute_check() const {
    std::uint64_t sum = 1;
    for (const std::uint64_t member : {step, steps_before, bytes_before, offset, size_bytes, index,
                                       std::int64_t{attrs_bytes} * 2 + is_last}) {
      sum = std::rotl(sum, 9) + member;
    }
    return sum * 0x9e3779b97f4a7c15;
  }
};

/// Where a block lies in its array. In a log, it is these four `Dims` in a row.
struct Geometry {
  Dims shape;
  Box box;
  Dims order;

  static constexpr std::size_t words_per_axis = 4;

  /// None unless there can be such a block.
  static std::optional<Geometry> parse(std::span<const std::int64_t> words,
                                       std::int64_t element_bytes);
};

/// A ring of one rank's puts to one variable. Only that rank writes it, so nobody else trusts what
/// is in it: they copy an entry, and check the copy.
class Log {
 public:
  Log(const Arena& arena, const wire::VariableRoute& variable, std::size_t index);

  /// Of the header and the entries.
  static std::int64_t size_bytes(const wire::LogPlan& plan, std::size_t ndim);

  const wire::LogPlan& plan() const { return *plan_; }
  /// More than the entries that are in use at one time.
  std::int64_t capacity() const { return capacity_; }

  /// How many entries there have been.
  Watermark& head() const { return header_->head; }
  /// The rank puts no earlier step. It advances this only by puts that no reader wants.
  Watermark& floor() const { return header_->floor; }
  /// The last step that the rank has closed, in all its logs at once.
  Watermark& closed() const { return *closed_; }

  Entry entry(std::int64_t index) const {
    Entry copy;
    std::memcpy(&copy, address(index), sizeof copy);
    return copy;
  }
  std::span<const std::int64_t> geometry(std::int64_t index) const {
    return {reinterpret_cast<const std::int64_t*>(address(index) + sizeof(Entry)), words_};
  }
  void write(std::int64_t index, const Entry& entry, std::span<const std::int64_t> geometry) const {
    std::memcpy(address(index), &entry, sizeof entry);
    std::ranges::copy(geometry, reinterpret_cast<std::int64_t*>(address(index) + sizeof entry));
  }
  void prefetch_entry(std::int64_t index, bool to_write) const {
    (to_write ? prefetch_to_write : prefetch_to_read)(
        address(index), sizeof(Entry) + words_ * sizeof(std::int64_t));
  }

  /// Whether it is an entry that was written for this index, with its bytes within the slots.
  bool is_intact(const Entry& entry, std::int64_t index) const {
    const auto end = plan_->data + plan_->slots * plan_->slot_bytes;
    return entry.index == index && entry.check == entry.compute_check() && entry.step >= 0 &&
           entry.step <= max_step && entry.offset >= plan_->data && entry.offset <= end &&
           entry.size_bytes >= 0 && entry.attrs_bytes >= 0 &&
           entry.size_bytes <= end - entry.offset - entry.attrs_bytes &&
           static_cast<std::uint64_t>(entry.steps_before | entry.bytes_before) < max_extent;
  }
  /// Whether a head that has this value agrees with the entries.
  bool ends_at(std::int64_t count) const;
  std::byte* elements(const Entry& entry) const { return base_ + entry.offset; }
  std::string_view attrs(const Entry& entry) const {
    return {reinterpret_cast<const char*>(elements(entry) + entry.size_bytes),
            static_cast<std::size_t>(entry.attrs_bytes)};
  }

  /// Of `count` entries, the first of those at the end whose steps are after this one.
  std::int64_t first_after(Step step, std::int64_t count) const;

 private:
  struct Header {
    alignas(line_bytes) Watermark head;
    alignas(line_bytes) Watermark floor;
  };

  static std::int64_t capacity_of(const wire::LogPlan& plan);
  static std::int64_t entry_bytes(std::size_t ndim);

  std::byte* address(std::int64_t index) const {
    return reinterpret_cast<std::byte*>(header_ + 1) + (index & (capacity_ - 1)) * entry_bytes_;
  }

  const wire::LogPlan* plan_;
  std::byte* base_;
  Header* header_;
  Watermark* closed_;
  std::int64_t capacity_;
  std::int64_t entry_bytes_;
  std::size_t words_;
};

}  // namespace hetstage::route
