#include "client/routes/route_waiter.hpp"

namespace hetstage::client {
namespace {

using namespace std::chrono_literals;

/// About as long as a small step takes another process, and as a system call would.
constexpr auto busy_time = 3us;
/// Longer than a rank waits for a core where they are shared, which says nothing about the
/// workflow.
constexpr Clock::duration report_delay = 50ms;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool spin_until_changed(const route::Outcome& outcome) {
  constexpr int looks_per_clock = 8;
  std::optional<Clock::time_point> end;
  do {
    for (int look = 0; look < looks_per_clock; ++look) {
      if (outcome.awaited->has_changed(outcome.seen)) return true;
      relax();
    }
    if (!end) end = Clock::now() + busy_time;
  } while (Clock::now() < *end);
  return false;
}

}  // namespace

bool RouteWaiter::await(const route::Outcome& outcome, FunctionRef<bool()> is_overdue) {
  if (!outcome.is_blocked()) return false;
  report_.reset();
  signal_server(*connection_, role_);
  if (spin_until_changed(outcome)) return true;
  before_blocking();
  const auto has_changed = [&] { return outcome.awaited->has_changed(outcome.seen); };
  const auto sleep = [&](Clock::duration at_most) {
    if (wait_.deadline) at_most = std::clamp(*wait_.deadline - Clock::now(), {}, at_most);
    outcome.awaited->sleep(outcome.seen, at_most);
  };
  spinner_.wait(has_changed, [&] { sleep(report_delay); });
  for (; !has_changed(); sleep(interrupt_period)) {
    if (wait_.check_interrupt) wait_.check_interrupt();
    if ((wait_.deadline && Clock::now() >= *wait_.deadline) || is_overdue() ||
        !connection_->is_alive()) {
      return false;
    }
    if (!report_) report(outcome);
  }
  return true;
}

void RouteWaiter::report(const route::Outcome& outcome) {
  report_.emplace(connection_,
                  wire::RouteWait{role_.plan().id, role_.arena().offset_of(outcome.awaited),
                                  outcome.seen.bits, outcome.variable, step_,
                                  is_put_ ? std::optional(outcome.queue) : std::nullopt});
}

}  // namespace hetstage::client
