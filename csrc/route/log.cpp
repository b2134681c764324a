#include "route/log.hpp"

#include "pool/free_list.hpp"

namespace hetstage::route {

std::optional<Geometry> Geometry::parse(std::span<const std::int64_t> words,
                                        std::int64_t element_bytes) {
  const auto ndim = words.size() / words_per_axis;
  std::optional<Geometry> geometry(std::in_place);
  auto& [shape, box, order] = *geometry;
  std::uint32_t named_axes = 0;
  for (std::size_t axis = 0; axis < ndim; ++axis) {
    shape.push_back(words[axis]);
    box.lo.push_back(words[ndim + axis]);
    box.hi.push_back(words[2 * ndim + axis]);
    order.push_back(words[3 * ndim + axis]);
    if (box.lo[axis] < 0 || box.hi[axis] < box.lo[axis] || shape[axis] < box.hi[axis] ||
        static_cast<std::size_t>(order[axis]) >= ndim) {
      return std::nullopt;
    }
    named_axes |= 1u << order[axis];
  }
  if (named_axes != (1u << ndim) - 1 || !fits(shape, element_bytes)) geometry.reset();
  return geometry;
}

Log::Log(const Arena& arena, const wire::VariableRoute& variable, std::size_t index)
    : plan_(&variable.logs.at(index)),
      base_(&arena.at(0)),
      header_(&arena.at<Header>(plan_->header)),
      closed_(&arena.at<Watermark>(plan_->closed)),
      capacity_(capacity_of(*plan_)),
      entry_bytes_(entry_bytes(variable.ndim)),
      words_(Geometry::words_per_axis * variable.ndim) {}

std::int64_t Log::size_bytes(const wire::LogPlan& plan, std::size_t ndim) {
  return sizeof(Header) + capacity_of(plan) * entry_bytes(ndim);
}

std::int64_t Log::capacity_of(const wire::LogPlan& plan) {
  return std::bit_ceil<std::uint64_t>(plan.slots * plan.puts_per_step + 2);
}

std::int64_t Log::entry_bytes(std::size_t ndim) {
  return pool::round_up(sizeof(Entry) + Geometry::words_per_axis * ndim * sizeof(std::int64_t),
                        line_bytes);
}

// The writer may have written one more, and failed to publish it.
bool Log::ends_at(std::int64_t count) const {
  for (std::int64_t index = 0; index < capacity_; ++index) {
    const Entry found = entry(index);
    if (found.index > count && is_intact(found, found.index)) return false;
  }
  return count == 0 || is_intact(entry(count - 1), count - 1);
}

// The oldest entry of the ring is left out, as the writer may be replacing it.
std::int64_t Log::first_after(Step step, std::int64_t count) const {
  const auto oldest = std::max<std::int64_t>(count - capacity_ + 1, 0);
  while (count > oldest && entry(count - 1).step > step) --count;
  return count;
}

}  // namespace hetstage::route
