#include "server/store/step_headroom.hpp"

#include "random.hpp"

namespace hetstage::server {
namespace {

TEST(OwedBytes, AreThoseOfAllEarlierSteps) {
  Random random;
  Debts debts;
  std::map<Step, std::int64_t> begun;
  for (int round = 0; round < 5000; ++round) {
    const Step step = random.between(0, 12);
    const auto bytes = random.between(1, 50);
    const auto action = random.between(0, 3);
    if (action == 0) {
      debts.forget(step);
      begun.erase(step);
    } else if (action == 1) {
      debts.pay("u", step, bytes);
      if (begun.contains(step)) begun[step] = std::max<std::int64_t>(begun[step] - bytes, 0);
    } else {
      debts.incur(step, "u", step, bytes);
      begun.try_emplace(step, bytes);
    }
    std::int64_t before = 0;
    for (Step asked = 0; asked <= 13; ++asked) {
      ASSERT_TRUE(debts.exceed(before - 1, "u", asked));
      ASSERT_FALSE(debts.exceed(before, "u", asked));
      ASSERT_FALSE(debts.exceed(0, "v", asked));
      if (begun.contains(asked)) before += begun[asked];
    }
  }
}

}  // namespace
}  // namespace hetstage::server
