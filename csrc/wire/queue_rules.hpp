#pragma once

// What a reader's options mean. Steps and files both go by these rules: a position is a step, or a
// file's place among those of its writer.

#include "wire/plan.hpp"

namespace hetstage::queue_rules {

/// Whether `every` gives the reader this position.
inline bool is_due(const wire::ReaderPlan& plan, std::int64_t position) {
  return position % plan.every == 0;
}

/// Whether the reader loses data rather than hold a writer back.
inline bool is_lossy(const wire::ReaderPlan& plan) { return plan.drop || plan.latest; }

/// Whether a full queue makes writers wait.
inline bool holds_writers_back(const wire::ReaderPlan& plan, bool is_running) {
  return is_running && !is_lossy(plan);
}

/// Whether a full queue loses its oldest entries. With `drop`, all is kept until the reader starts.
inline bool drops_oldest(const wire::ReaderPlan& plan, bool is_running) {
  return plan.latest || (plan.drop && is_running);
}

inline bool is_full(const wire::ReaderPlan& plan, std::int64_t queued) {
  return queued >= plan.queue;
}

/// Whether the reader holds more than its `queue` and `window` allow for, which earns a warning.
inline bool is_over_limit(const wire::ReaderPlan& plan, std::int64_t held,
                          std::int64_t writers = 1) {
  return held > 2 * plan.queue + plan.window + 2 * writers;
}

/// Whether the two readers divide the steps between them.
inline bool are_sharing(const wire::ReaderPlan& one, const wire::ReaderPlan& other) {
  return !one.share.empty() && one.share == other.share;
}

}  // namespace hetstage::queue_rules
