#include "kernels/direct_copy.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/axes.hpp"
#include "kernels/copy_bytes.hpp"

namespace hetstage::kernels {

void DirectCopy::run(std::int64_t first, std::int64_t last) const {
  std::int64_t start = 0;
  for (const auto& output : job_.outputs) {
    const auto bytes = product(job_.shape) * output.element_bytes;
    copy_bytes(output, std::max<std::int64_t>(first - start, 0), std::min(last - start, bytes));
    start += bytes;
  }
}

void DirectCopy::copy_bytes(const Output& output, std::int64_t first, std::int64_t last) const {
  const auto& [to, element_bytes, parts] = output;
  const bool whole = output.is_whole();
  auto position = position_at(first / element_bytes, job_.shape);
  for (auto begin = first % element_bytes; first < last; begin = 0) {
    const auto end = std::min(element_bytes, begin + last - first);
    auto* const target = to.data + dot(position, to.strides);
    if (!whole) std::memset(target + begin, 0, end - begin);
    for (const auto& [from, offset_bytes, size_bytes] : parts) {
      const auto byte = std::max(begin, offset_bytes);
      const auto bytes = std::min(end, offset_bytes + size_bytes) - byte;
      if (bytes <= 0) continue;
      const auto* source = from.data + dot(position, from.strides) + (byte - offset_bytes);
      if (streaming_ && whole) {
        isa_.stream(target + byte, source, bytes);
      } else {
        kernels::copy_bytes(target + byte, source, bytes);
      }
    }
    first += end - begin;
    advance(position, job_.shape);
  }
}

}  // namespace hetstage::kernels
