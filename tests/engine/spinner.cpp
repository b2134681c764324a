#include "wire/spinner.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace hetstage::wire {
namespace {

using namespace std::chrono_literals;

TEST(Spinner, SleepsAtOnceWhileWaitsAreLong) {
  Spinner spinner;
  int looks = 0;
  for (int round = 0; round < 3; ++round) {
    spinner.wait([&] { return ++looks > 0; }, [] { std::this_thread::sleep_for(1ms); });
  }
  EXPECT_EQ(looks, 0);
}

TEST(Spinner, LooksFirstAfterAShortWaitAndSleepsIfNothingComes) {
  Spinner spinner;
  int looks = 0, sleeps = 0, rounds = 0;
  for (; looks == 0; ++rounds) spinner.wait([&] { return ++looks < 0; }, [&] { ++sleeps; });
  EXPECT_EQ(sleeps, rounds);
}

}  // namespace
}  // namespace hetstage::wire
