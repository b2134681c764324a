#include "geometry/dims.hpp"

#include <functional>
#include <numeric>

namespace hetstage {

void Dims::grow() {
  if (size_ == max_dims) throw std::invalid_argument("an array may have at most 16 dimensions");
  if (is_far()) return;
  values_ = new std::int64_t[max_dims]{};
  std::ranges::copy(near_, values_);
}

void Dims::copy_far(const Dims& other) {
  if (!is_far()) values_ = new std::int64_t[max_dims]{};
  for (std::size_t axis = 0; axis < size_; ++axis) values_[axis] = other[axis];
}

std::int64_t product(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

bool fits(const Dims& shape, std::int64_t element_bytes) {
  std::int64_t room = max_extent / std::max<std::int64_t>(element_bytes, 1);
  for (const auto extent : shape) {
    if (extent < 0) return false;
    room /= std::max<std::int64_t>(extent, 1);
  }
  return room > 0;
}

std::int64_t dot(const Dims& position, const Dims& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims[axis]);
  }
  return text + (dims.size() == 1 ? ",)" : ")");
}

}  // namespace hetstage
