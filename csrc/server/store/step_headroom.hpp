#pragma once

#include <map>
#include <unordered_map>

#include "server/core/ids.hpp"

namespace hetstage::server {

/// The memory that incomplete steps still need. Puts of later steps must leave this headroom, or
/// fast ranks could fill the memory with steps of which none is complete.
class StepHeadroom {
 public:
  /// Only the first call for a step counts.
  void begin_step(StepId id, const std::string& variable, Step step, std::int64_t bytes);
  void note_put(const std::string& variable, Step step, std::int64_t bytes);
  void forget(StepId id);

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
