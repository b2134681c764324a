#pragma once

// Copies as the kernels for GPUs take them, which are compiled into users' programs too.

#include "include/hetstage/tiling.hpp"
#include "kernels/job.hpp"

namespace hetstage::kernels {

static_assert(detail::max_dims == max_dims);

/// The result points into `copy`.
inline detail::Copy to_device_copy(const SimpleCopy& copy) {
  return {copy.to.data,       copy.from.data,          static_cast<int>(copy.shape.size()),
          copy.shape.begin(), copy.to.strides.begin(), copy.from.strides.begin(),
          copy.element_bytes};
}

/// Calls `copy` for each part of a job. Where an output has gaps, a copy from a null source, which
/// stands for zeros, comes first.
template <class Copy>
void for_each_copy(const Job& job, const Copy& copy) {
  for (const auto& output : job.outputs) {
    if (output.has_gaps()) {
      const Source zeros{nullptr, Dims(job.shape.size())};
      copy(SimpleCopy(output.to, zeros, job.shape, output.element_bytes));
    }
    for (const auto& part : output.parts) {
      const Target field{output.to.data + part.offset_bytes, output.to.strides};
      copy(SimpleCopy(field, part.from, job.shape, part.size_bytes));
    }
  }
}

/// The three kernels of a backend, from one function that does any job.
template <void Run(Job, Options)>
struct BackendOf {
  static void copy(const Target& to, const Source& from, const Dims& shape,
                   std::size_t element_bytes, const Options& options) {
    Run(copy_job(SimpleCopy(to, from, shape, element_bytes)), options);
  }
  static void split(std::span<const Field<Target>> to, const Source& records, const Dims& shape,
                    std::size_t, const Options& options) {
    Run(split_job(to, records, shape), options);
  }
  static void join(const Target& records, std::span<const Field<Source>> from, const Dims& shape,
                   std::size_t record_bytes, const Options& options) {
    Run(join_job(records, from, shape, record_bytes), options);
  }

  static constexpr Backend backend{copy, split, join};
};

}  // namespace hetstage::kernels
