#include "storage/coarrays/coarray.hpp"

#include <algorithm>
#include <utility>

#include "storage/coarrays/introspection.hpp"

namespace hetstage::coarrays {
namespace {

/// That of gfortran 8 and later.
struct ArrayDescriptor {
  const void* data;
  std::size_t offset, element_bytes;
  int version;
  signed char rank, type;
  short attribute;
  std::ptrdiff_t span;
  struct {
    std::ptrdiff_t stride, lower, upper;
  } axes[15];
};

bool holds(const std::byte* descriptor, const Coarray& coarray) {
  return word_at(descriptor) == reinterpret_cast<std::uintptr_t>(coarray.memory.data());
}

std::string shape_of(const Coarray& coarray) {
  const auto& descriptor = *reinterpret_cast<const ArrayDescriptor*>(coarray.descriptor);
  std::string shape;
  std::size_t size_bytes = descriptor.element_bytes;
  for (int axis = 0; axis < std::min<int>(descriptor.rank, 15); ++axis) {
    const auto extent = descriptor.axes[axis].upper - descriptor.axes[axis].lower + 1;
    if (axis) shape += 'x';
    shape += std::to_string(extent);
    size_bytes *= extent;
  }
  return !shape.empty() && size_bytes == coarray.memory.size() ? shape : "-";
}

}  // namespace

Coarray& Coarrays::add(Coarray coarray) {
  coarray.id = ++made_;
  return live_.emplace_back(std::move(coarray));
}

Coarray* Coarrays::find(std::uintptr_t window) {
  const auto found = std::ranges::find(live_, window, &Coarray::window);
  return found == live_.end() ? nullptr : &*found;
}

void Coarrays::remove(const Coarray& coarray) {
  live_.remove_if([id = coarray.id](const Coarray& each) { return each.id == id; });
}

std::vector<Coarray*> Coarrays::finish_allocations() {
  follow_moves();
  std::vector<Coarray*> allocated;
  for (Coarray& coarray : live_) {
    if (!std::exchange(coarray.is_new, false)) continue;
    if (coarray.site) name(coarray);
    positions_.emplace(coarray.key, positions_.size());
    if (coarray.is_data) allocated.push_back(&coarray);
  }
  return allocated;
}

/// A saved variable is known by the place of its descriptor. One on the stack has no fixed place,
/// and is known by the statement that allocates it.
void Coarrays::name(Coarray& coarray) {
  coarray.key = "local@" + std::to_string(offset_in_module(coarray.site).value_or(0));
  const auto* descriptor = reinterpret_cast<const std::byte*>(word_at(coarray.window_field + 8));
  if (!holds(coarray.window_field - 8, coarray) || !descriptor || !holds(descriptor, coarray))
    return;
  if (const auto offset = offset_in_module(descriptor))
    coarray.key = "saved@" + std::to_string(*offset);
  coarray.descriptor = descriptor;
  coarray.shape = shape_of(coarray);
  keys_[descriptor] = coarray.key;
}

bool Coarrays::follow_moves() {
  std::vector<const Coarray*> untraced;
  for (Coarray& coarray : live_) {
    if (!coarray.descriptor || holds(coarray.descriptor, coarray)) continue;
    const auto holder =
        std::ranges::find_if(keys_, [&](const auto& known) { return holds(known.first, coarray); });
    if (holder == keys_.end())
      untraced.push_back(&coarray);
    else
      std::tie(coarray.descriptor, coarray.key) = *holder;
  }
  for (; unfreed_ > 0 && !untraced.empty(); --unfreed_) {
    remove(*untraced.back());
    untraced.pop_back();
  }
  unfreed_ = 0;
  // One that has moved to a variable that was never allocated keeps the name of the last.
  return std::ranges::none_of(untraced, [&](const Coarray* each) {
    return std::ranges::count(live_, each->descriptor, &Coarray::descriptor) > 1;
  });
}

std::vector<Coarray*> Coarrays::data() {
  std::vector<Coarray*> found;
  for (Coarray& coarray : live_)
    if (coarray.is_data) found.push_back(&coarray);
  std::ranges::stable_sort(found, {}, [&](const Coarray* each) { return positions_[each->key]; });
  return found;
}

}  // namespace hetstage::coarrays
