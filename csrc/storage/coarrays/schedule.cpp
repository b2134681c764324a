#include "storage/coarrays/schedule.hpp"

#include <utility>

#include "base/text.hpp"

namespace hetstage::coarrays {
namespace {

/// Below these no warning is given. The first checkpoint writes everything, and so is not typical.
constexpr std::chrono::seconds min_reported_cost(2);
constexpr long min_reported_saves = 5;
/// The advised interval, in durations of a checkpoint.
constexpr int advised_spacing = 20;

}  // namespace

void Schedule::save(const std::function<void()>& checkpoint) {
  const auto begun = Clock::now();
  checkpoint();
  last_save_ = Clock::now();
  spent_ += last_save_ - begun;
  const auto elapsed = last_save_ - start_;
  const bool dominate =
      ++saves_ >= min_reported_saves && spent_ >= min_reported_cost && 2 * spent_ > elapsed;
  if (!dominate || std::exchange(has_warned_, true)) return;
  const auto advised = std::chrono::ceil<std::chrono::seconds>(advised_spacing * spent_ / saves_);
  images_.announce(text("checkpoints of the coarrays have taken ", 100 * spent_ / elapsed,
                        "% of the run's time so far, in ", saves_,
                        " synchronizations. Set PCAF_SYNCFREQ=", advised.count(),
                        "s to save no more often than that."));
}

}  // namespace hetstage::coarrays
