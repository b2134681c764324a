#pragma once

#include <cstdint>

namespace hetstage::kernels {

/// One way to do a job on the host, in units that write different bytes.
class Strategy {
 public:
  virtual ~Strategy() = default;

  virtual std::int64_t count() const = 0;

  /// Does the units from `first` up to `last`, at least one. Threads may run other units meanwhile.
  /// Throws std::bad_alloc if there is no memory for a buffer.
  virtual void run(std::int64_t first, std::int64_t last) const = 0;
};

}  // namespace hetstage::kernels
