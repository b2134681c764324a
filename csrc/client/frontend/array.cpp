#include "client/frontend/array.hpp"

namespace hetstage::client {

Dims order_in_memory(const Dims& shape, const Dims& strides) {
  Dims order = c_order(shape.size());
  if (shape.size() < 2 || follows_order(shape, strides, order)) return order;
  const auto repeats = [&](std::int64_t axis) { return shape[axis] > 1 && strides[axis] == 0; };
  if (product(shape) == 0 || std::ranges::any_of(order, repeats)) return order;
  if (follows_order(shape, strides, f_order(shape.size()))) return f_order(shape.size());
  std::ranges::sort(order, std::greater{}, [&](std::int64_t axis) {
    return std::pair(shape[axis] > 1 ? std::abs(strides[axis]) : 0, -axis);
  });
  return order;
}

void ask_for_gpu(wire::Form& form, const device::Context& gpu) {
  form.as_stored = true;
  form.gpus = {device::uuid_of(gpu)};
}

Layout layout_of(const Dims& order) {
  if (std::ranges::is_sorted(order)) return {};
  if (std::ranges::is_sorted(order, std::greater{})) return {.fortran = true};
  return {.axes = order};
}

BlockSource source_of(const Array& array, const wire::ElementType& type) {
  const auto source = [](const Elements& elements) {
    return kernels::Source{elements.memory.data, elements.memory.strides};
  };
  if (array.fields.empty() && !array.transfer) return source(array.whole);
  std::vector<kernels::Field<kernels::Source>> fields;
  if (array.fields.empty())
    fields.push_back({0, std::size_t(type.size_bytes), source(array.whole)});
  for (const auto& [name, elements] : array.fields) {
    const wire::FieldSpan& member = type.members[fields.size()];
    fields.push_back(
        {std::size_t(member.offset_bytes), std::size_t(member.size_bytes), source(elements)});
  }
  if (array.transfer) return DeviceSource{array.transfer, std::move(fields)};
  return fields;
}

}  // namespace hetstage::client
