#include "server/store/step_headroom.hpp"

#include "random.hpp"

namespace hetstage::server {
namespace {

TEST(OwedBytes, AreThoseOfAllEarlierSteps) {
  Random random;
  StepHeadroom headroom;
  std::map<Step, std::int64_t> begun;
  for (int round = 0; round < 5000; ++round) {
    const Step step = random.between(0, 12);
    const auto bytes = random.between(1, 50);
    const auto action = random.between(0, 3);
    if (action == 0) {
      headroom.forget(step);
      begun.erase(step);
    } else if (action == 1) {
      headroom.note_put("u", step, bytes);
      if (begun.contains(step)) begun[step] = std::max<std::int64_t>(begun[step] - bytes, 0);
    } else {
      headroom.begin_step(step, "u", step, bytes);
      begun.try_emplace(step, bytes);
    }
    std::int64_t before = 0;
    for (Step asked = 0; asked <= 13; ++asked) {
      ASSERT_TRUE(headroom.earlier_steps_need_more_than(before - 1, "u", asked));
      ASSERT_FALSE(headroom.earlier_steps_need_more_than(before, "u", asked));
      ASSERT_FALSE(headroom.earlier_steps_need_more_than(0, "v", asked));
      if (begun.contains(asked)) before += begun[asked];
    }
  }
}

}  // namespace
}  // namespace hetstage::server
