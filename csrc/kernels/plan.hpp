#pragma once

#include <memory>

#include "kernels/job.hpp"
#include "kernels/simd/isa.hpp"
#include "kernels/strategy.hpp"

namespace hetstage::kernels {

/// Whether a copy's stores should bypass the cache. It `is_contiguous` if they are in long runs.
bool is_streamed(std::int64_t size_bytes, bool is_contiguous, const Options& options);
/// How many of the threads a copy of this size can keep busy.
unsigned piece_count(std::int64_t size_bytes, const Options& options);

/// How a job is done on the host, in pieces that any threads may run at the same time.
class Plan {
 public:
  Plan(Job job, const Options& options);
  Plan(const Plan&) = delete;

  /// At most `Options::threads`, and fewer if the job is too small to keep that many busy.
  unsigned pieces() const { return pieces_; }

  /// Throws std::bad_alloc if there is no memory for a buffer.
  void run(unsigned piece) const;

 private:
  Job job_;
  const Isa& isa_;
  bool streaming_ = false;
  unsigned pieces_ = 1;
  std::unique_ptr<Strategy> strategy_;  ///< Null if there is nothing to write.
};

}  // namespace hetstage::kernels
