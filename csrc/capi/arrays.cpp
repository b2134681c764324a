#include "capi/arrays.hpp"

#include "capi/arguments.hpp"
#include "capi/copies.hpp"

namespace hetstage::capi {
namespace {

Dims check_strides(const hetstage_array& array, const Dims& shape, Access access) {
  Dims strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(array.strides_bytes[axis]);
    if (shape[axis] < 2 || product(shape) == 0) continue;
    const auto most = max_extent / std::int64_t{max_dims} / shape[axis];
    if (strides[axis] > most || strides[axis] < -most ||
        (strides[axis] == 0 && access == Access::write)) {
      refuse(HETSTAGE_ERR_ARGUMENT, "the stride of axis ", axis, " is ", strides[axis],
             ". Give the bytes from one element to the next.");
    }
  }
  return strides;
}

/// Such strides are most likely counts of elements.
void check_apart(const Dims& shape, const Dims& strides, std::int64_t element_bytes) {
  for (std::size_t axis = 0; axis < shape.size() && product(shape) > 0; ++axis) {
    if (shape[axis] < 2 || strides[axis] == 0 || std::abs(strides[axis]) >= element_bytes) continue;
    refuse(HETSTAGE_ERR_ARGUMENT, "with strides ", to_string(strides), ", elements of ",
           element_bytes, " bytes overlap. Give strides in bytes.");
  }
}

Plane check_plane(const hetstage_array& array, const Dims& shape, Access access) {
  Plane plane{&dtype_of(given(array.dtype, "the array's dtype"))};
  if (array.field) plane.field = check_name(array.field, "a field");
  const auto element_bytes = plane.dtype->type.size_bytes;
  if (!array.field && (element_bytes == 0 || !plane.dtype->shape.empty())) {
    refuse(HETSTAGE_ERR_TYPE, "dtype ", plane.dtype->c_str(), " has no size, or axes of its own, ",
           "which only a field may. Put axes in the shape.");
  }
  if (!fits(shape, std::max<std::int64_t>(element_bytes, 1))) {
    refuse(HETSTAGE_ERR_BOUNDS, "an array of shape ", to_string(shape), " has over 2**60 bytes.");
  }
  if (access != Access::none && product(shape) > 0) given(array.data, "the array's data");
  plane.elements.data = static_cast<std::byte*>(array.data);
  plane.elements.strides =
      array.strides_bytes
          ? check_strides(array, shape, access)
          : dense_strides(shape, parse_layout(array.layout).order(shape.size()), element_bytes);
  check_apart(shape, plane.elements.strides, element_bytes);
  return plane;
}

Dims order_in_memory(const Dims& shape, const Dims& strides) {
  Dims order = c_order(shape.size());
  const auto repeats = [&](std::int64_t axis) { return shape[axis] > 1 && strides[axis] == 0; };
  if (product(shape) == 0 || follows_order(shape, strides, order) ||
      std::ranges::any_of(order, repeats)) {
    return order;
  }
  if (follows_order(shape, strides, f_order(shape.size()))) return f_order(shape.size());
  const auto pace = [&](std::int64_t axis) {
    return shape[axis] > 1 ? std::abs(strides[axis]) : 0;
  };
  std::ranges::stable_sort(order, std::greater{}, pace);
  return order;
}

}  // namespace

Array check_array(const hetstage_array* first, Access access) {
  Array array;
  for (const auto* next = given(first, "the array"); next; next = next->next) {
    const auto& one = versioned(next, "the array");
    const Dims shape = counts(one.shape, check_ndim(one.ndim), "the array's shape");
    if (array.planes.empty()) array.shape = shape;
    if (shape != array.shape) {
      refuse(HETSTAGE_ERR_BOUNDS, "fields have the shapes ", to_string(array.shape), " and ",
             to_string(shape), ". Give them all the same shape.");
    }
    Plane plane = check_plane(one, shape, access);
    if (first->next &&
        (!one.field || std::ranges::count(array.planes, plane.field, &Plane::field))) {
      refuse(HETSTAGE_ERR_ARGUMENT, "arrays that `next` links must each name another `field`.");
    }
    array.planes.push_back(std::move(plane));
  }
  array.order = first->layout || !first->strides_bytes
                    ? parse_layout(first->layout).order(array.shape.size())
                    : order_in_memory(array.shape, array.planes.front().elements.strides);
  if (access != Access::none && product(array.shape) > 0) array.transfer = transfer_for(*first);
  return array;
}

Shown::Shown(const Dtype& dtype, const Dims& shape, const kernels::Source& elements)
    : shape_(shape),
      strides_(elements.strides),
      described_{.version = HETSTAGE_ABI,
                 .ndim = static_cast<std::int32_t>(shape.size()),
                 .dtype = dtype.c_str(),
                 .data = const_cast<std::byte*>(elements.data),
                 .shape = shape_.begin(),
                 .strides_bytes = strides_.empty() ? nullptr : strides_.begin()} {}

}  // namespace hetstage::capi
