#pragma once

#include <unordered_map>

#include "pool/pool.hpp"
#include "server/core/ids.hpp"
#include "server/core/workers.hpp"

namespace hetstage::server {

/// Grows the pool one step ahead of the writers, as a first touch of memory costs many copies.
///
/// A variable is growing once two of its steps have needed new memory. From then on, the pool has
/// as much spare as the variable's latest step took, which a worker gives its memory.
class PoolGrowth {
 public:
  PoolGrowth(pool::Pool& pool, Workers& workers) : pool_(pool), workers_(workers) {}

  /// Calls `allocate`, which takes `bytes` from the pool for this step, and returns its result.
  template <class Allocate>
  auto observe(const std::string& variable, Step step, std::int64_t bytes, Allocate allocate) {
    const auto before = pool_.growth_count();
    auto result = allocate();
    if (pool_.growth_count() != before) note_growth(variable, step, bytes);
    return result;
  }

  /// Starts a worker on the spares. Call it after the work that a put waits for has been submitted.
  void resume();

 private:
  struct Growth {
    Step step = 0;                 ///< The latest that needed new memory.
    std::int64_t step_bytes = 0;   ///< How much it has needed so far.
    std::int64_t ahead_bytes = 0;  ///< None while `step` is the first.
  };

  void note_growth(const std::string& variable, Step step, std::int64_t bytes);

  pool::Pool& pool_;
  Workers& workers_;
  std::unordered_map<std::string, Growth> variables_;
  std::int64_t ahead_bytes_ = 0;  ///< Of all variables.
};

}  // namespace hetstage::server
