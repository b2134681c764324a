#pragma once

#include <map>
#include <unordered_map>

#include "server/core/ids.hpp"

namespace hetstage::server {

/// The bytes that steps have yet to be given. Fast ranks must leave them, or they could fill the
/// memory with steps of which none is complete.
class StepHeadroom {
 public:
  /// Only the first call for a step counts.
  void begin_step(StepId id, const std::string& variable, Step step, std::int64_t bytes);
  void note_put(const std::string& variable, Step step, std::int64_t bytes);
  void forget(StepId id);

  /// Whether the variable's steps before this one are owed more than `bytes`.
  bool earlier_steps_need_more_than(std::int64_t bytes, const std::string& variable,
                                    Step step) const;

  void check_invariants() const;

 private:
  __extension__ using Sum = __int128;

  struct Owed {
    std::map<Step, std::int64_t> steps;  ///< Never empty.
    Sum total = 0;
  };

  std::unordered_map<std::string, Owed> owed_;
  std::unordered_map<StepId, std::pair<std::string, Step>> begun_;
};

}  // namespace hetstage::server
