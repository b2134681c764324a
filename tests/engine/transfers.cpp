#include <gtest/gtest.h>

#include "server/transfer/read_history.hpp"

namespace hetstage::server {
namespace {

struct Guesses : testing::Test {
  static ReadHistory::Read from(std::int64_t first) { return {{hyperslab_of({{first}, {100}})}}; }

  /// The next step is put, read from `first` on unless that is negative, and freed.
  void play(std::int64_t first) {
    const auto guesses = history.guesses(++step);
    if (!guesses.empty()) history.note_prefetch(step);
    for (const auto* guess : guesses) ++(first >= 0 && *guess == from(first) ? right : wrong);
    if (first >= 0) history.note(step, from(first));
    history.note_freed(step);
  }

  ReadHistory history;
  StepId step = 0;
  int right = 0;
  int wrong = 0;
};

TEST_F(Guesses, ASteadyReaderIsServedFromItsThirdStep) {
  for (int n = 0; n < 10; ++n) play(5);
  EXPECT_EQ(std::pair(right, wrong), std::pair(8, 0));
}

TEST_F(Guesses, AMovingWindowWastesNothing) {
  for (int n = 0; n < 50; ++n) play(n);
  EXPECT_EQ(wrong, 0);
}

TEST_F(Guesses, AnErraticReaderWastesEverLess) {
  for (int n = 0; n < 10'000; ++n) play(n % 10 == 0 ? 5 : -1);
  EXPECT_LE(wrong, 10);
  for (int n = 0; n < 3000; ++n) play(n / 3 % 50);
  EXPECT_LE(wrong, 12);
}

TEST_F(Guesses, RareChangesAreForgiven) {
  for (int n = 0; n < 1000; ++n) play(n / 50);
  EXPECT_GE(right, 950);
}

TEST_F(Guesses, AReaderThatStopsIsSentOnlyAFewSteps) {
  play(5);
  play(5);
  std::size_t sent = 0;
  while (++step < 100) sent += !history.guesses(step).empty() && history.note_prefetch(step);
  EXPECT_EQ(sent, ReadHistory::max_steps_ahead);
}

}  // namespace
}  // namespace hetstage::server
