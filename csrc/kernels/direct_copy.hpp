#pragma once

#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"
#include "kernels/strategy.hpp"

namespace hetstage::kernels {

/// A job whose elements are long enough to go straight to the target. Its units are bytes, so
/// that threads can share even a single element.
class DirectCopy : public Strategy {
 public:
  /// `job` and `isa` must outlive this.
  DirectCopy(const Job& job, const Isa& isa, bool streaming)
      : job_(job), isa_(isa), streaming_(streaming) {}

  std::int64_t count() const override { return job_.size_bytes(); }
  void run(std::int64_t first, std::int64_t last) const override;

 private:
  void copy_bytes(const Output& output, std::int64_t first, std::int64_t last) const;

  const Job& job_;
  const Isa& isa_;
  bool streaming_;
};

}  // namespace hetstage::kernels
