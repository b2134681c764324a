#pragma once

// What a reader's options mean. Steps, routes, files and flushes all go by these rules: a position
// is a step, or a file's place among those of its writer.

#include <algorithm>
#include <ranges>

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

/// How many entries a queue has too many, which a lossy reader loses.
inline std::int64_t excess(const wire::ReaderPlan& plan, std::int64_t queued) {
  return std::max<std::int64_t>(queued - plan.queue, 0);
}

/// How many positions a rank holds while it goes from one to the next, the current one included.
inline std::int64_t window_size(const wire::ReaderPlan& plan) {
  return std::max<std::int64_t>(plan.window, 1);
}

/// The position up to which a rank releases all, read or not, to keep only the last `count` of
/// those that it holds. `held` ascends, and `count` is at least 1. It is -1 while the rank holds
/// fewer.
template <std::ranges::bidirectional_range Positions>
std::int64_t last_outside_window(const Positions& held, std::int64_t count) {
  if constexpr (std::ranges::sized_range<Positions>) {  // A wide window is not walked through.
    if (std::ranges::ssize(held) <= count)
      return std::ranges::ssize(held) == count ? *std::ranges::begin(held) - 1 : -1;
  }
  auto first = std::ranges::end(held);
  return std::ranges::advance(first, -count, std::ranges::begin(held)) == 0 ? *first - 1 : -1;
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
