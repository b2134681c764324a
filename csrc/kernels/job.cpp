#include "kernels/job.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/axes.hpp"

namespace hetstage::kernels {
namespace {

Job simplified(Job job) {
  std::erase_if(job.outputs, [](const Output& output) { return output.element_bytes == 0; });
  if (job.size_bytes() == 0) return {};
  std::vector<Dims*> strides;
  for (auto& output : job.outputs) {
    std::erase_if(output.parts, [](const Part& part) { return part.size_bytes == 0; });
    strides.push_back(&output.to.strides);
    for (auto& part : output.parts) strides.push_back(&part.from.strides);
  }
  simplify(job.shape, strides);
  for (const auto& output : job.outputs) {
    for (const auto& part : output.parts) job.inputs.push_back({part.from, part.size_bytes});
  }
  return job;
}

}  // namespace

bool Output::has_gaps() const {
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  for (const auto& part : parts) spans.emplace_back(part.offset_bytes, part.size_bytes);
  std::ranges::sort(spans);
  std::int64_t covered = 0;
  for (const auto& [offset_bytes, size_bytes] : spans) {
    if (offset_bytes <= covered) covered = std::max(covered, offset_bytes + size_bytes);
  }
  return covered < element_bytes;
}

std::int64_t Job::element_bytes() const {
  std::int64_t bytes = 0;
  for (const auto& output : outputs) bytes += output.element_bytes;
  return bytes;
}

SimpleCopy::SimpleCopy(const Target& target, const Source& source, const Dims& extents,
                       std::size_t bytes)
    : to(target), from(source), shape(extents), element_bytes(bytes) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (to.strides[axis] >= 0 || shape[axis] == 0) continue;
    reverse_axis(to, axis, shape[axis]);
    reverse_axis(from, axis, shape[axis]);
  }
  const std::array strides{&to.strides, &from.strides};
  simplify(shape, strides);
  if (to.strides[0] == element_bytes && from.strides[0] == element_bytes) {
    element_bytes *= std::exchange(shape[0], 1);
    simplify(shape, strides);
  }
}

Job copy_job(const SimpleCopy& copy) {
  const Part whole{copy.from, 0, copy.element_bytes};
  return simplified({copy.shape, {{copy.to, copy.element_bytes, {whole}}}});
}

Job split_job(std::span<const Field<Target>> to, const Source& records, const Dims& shape) {
  Job job{shape};
  for (const auto& field : to) {
    const std::int64_t bytes = field.size_bytes;
    const Part whole{{records.data + field.offset_bytes, records.strides}, 0, bytes};
    job.outputs.push_back({field.array, bytes, {whole}});
  }
  job = simplified(std::move(job));
  if (job.inputs.empty()) return job;
  // All fields are read from the same records.
  auto all = std::ranges::min(job.inputs, {}, [](const Input& input) { return input.from.data; });
  for (const auto& [from, size_bytes] : job.inputs) {
    all.size_bytes = std::max(all.size_bytes, from.data - all.from.data + size_bytes);
  }
  job.inputs = {all};
  return job;
}

Job join_job(const Target& records, std::span<const Field<Source>> from, const Dims& shape,
             std::size_t record_bytes) {
  Output output{records, static_cast<std::int64_t>(record_bytes)};
  for (const auto& field : from) {
    output.parts.push_back({field.array, static_cast<std::int64_t>(field.offset_bytes),
                            static_cast<std::int64_t>(field.size_bytes)});
  }
  return simplified({shape, {std::move(output)}});
}

}  // namespace hetstage::kernels
