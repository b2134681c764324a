#include "kernels/matrix.hpp"

#include <bit>

#include "kernels/simd/isa.hpp"

namespace hetstage::kernels {
namespace {

/// Unlike a difference of pointers, this may span allocations.
std::int64_t distance(const std::byte* from, const std::byte* to) {
  return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

}  // namespace

bool Run::extend(Dims& rest) {
  for (std::size_t axis = 0; axis < rest.size(); ++axis) {
    if (rest[axis] == 1 || strides[axis] != bytes) continue;
    bytes *= rest[axis];
    rest[axis] = 1;
    axes.push_back(axis);
    return true;
  }
  return false;
}

std::optional<Matrix> Matrix::of(std::span<const Output> outputs) {
  const auto& first = outputs.front();
  if (first.parts.empty()) return {};
  Matrix matrix{first.to, first.parts.front().from, first.parts.front().size_bytes, {}, {}};
  const auto bytes = matrix.element_bytes;
  if (lane_bytes % bytes != 0 || first.element_bytes != bytes * std::ssize(first.parts)) return {};

  for (const auto& [from, offset_bytes, size_bytes] : first.parts) {
    if (size_bytes != bytes || offset_bytes != bytes * std::ssize(matrix.from_fields) ||
        from.strides != matrix.from.strides) {
      return {};
    }
    matrix.from_fields.push_back(distance(matrix.from.data, from.data));
  }
  for (const auto& [to, element_bytes, parts] : outputs) {
    if (element_bytes != first.element_bytes || to.strides != matrix.to.strides ||
        distance(matrix.from.data, parts.front().from.data) !=
            bytes * std::ssize(matrix.to_fields)) {
      return {};
    }
    matrix.to_fields.push_back(distance(matrix.to.data, to.data));
  }
  return matrix;
}

int Matrix::size_class() const { return std::countr_zero<std::uint64_t>(element_bytes); }

std::vector<std::int64_t> offsets_along(const Dims& axes, const Dims& shape, const Dims& strides,
                                        std::span<const std::int64_t> fields) {
  std::vector<std::int64_t> offsets(fields.begin(), fields.end());
  for (const auto axis : axes) {
    const auto inner = offsets.size();
    offsets.resize(inner * shape[axis]);
    for (auto i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + strides[axis];
  }
  return offsets;
}

}  // namespace hetstage::kernels
