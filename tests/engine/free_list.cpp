#include "pool/free_list.hpp"

#include "random.hpp"

namespace hetstage::pool {
namespace {

using Ranges = std::map<std::int64_t, std::int64_t>;

Ranges gaps_between(const Ranges& taken, std::int64_t total) {
  Ranges gaps;
  std::int64_t end = 0;
  for (const auto& [offset, size] : taken) {
    EXPECT_GE(offset, end) << "two ranges overlap";
    if (offset > end) gaps[end] = offset - end;
    end = offset + size;
  }
  EXPECT_LE(end, total);
  if (end < total) gaps[end] = total - end;
  return gaps;
}

TEST(FreeLists, HoldExactlyTheGapsAndTakeFromTheSmallestThatFits) {
  constexpr std::int64_t total = 4000;
  Random random;
  FreeList list(total);
  Ranges taken;
  int refusals = 0;
  for (int round = 0; round < 10000; ++round) {
    const Ranges gaps = gaps_between(taken, total);
    ASSERT_EQ(list.ranges(), gaps);
    if (!taken.empty() && random.between(0, 9) < 4) {
      const auto given = std::next(taken.begin(), random.between(0, taken.size() - 1));
      list.give(given->first, given->second);
      taken.erase(given);
      continue;
    }
    const auto size = random.between(1, 300);
    const auto alignment = 1 << random.between(0, 7);
    std::optional<std::int64_t> expected;
    auto smallest = total + 1;
    for (const auto& [start, length] : gaps) {
      if (round_up(start, alignment) + size > start + length || length >= smallest) continue;
      expected = round_up(start, alignment);
      smallest = length;
    }
    ASSERT_EQ(list.take(size, alignment), expected);
    expected ? taken[*expected] = size : ++refusals;
  }
  EXPECT_GT(refusals, 0);
}

TEST(FreeLists, PassOverManyRangesThatAreTooShortForTheirAlignment) {
  FreeList list(0);
  for (std::int64_t hole = 0; hole < 1000; ++hole) list.give(hole * 1024 + 1, 256);
  EXPECT_EQ(list.take(256, 256), std::nullopt);
  list.give(1 << 20, 4096);
  EXPECT_EQ(list.take(256, 256), 1 << 20);
  EXPECT_EQ(list.ranges_of_at_least(257), (Ranges{{(1 << 20) + 256, 3840}}));
}

TEST(FreeLists, ReachPast32Bits) {
  constexpr std::int64_t large = std::int64_t{5} << 30;
  FreeList list(2 * large);
  EXPECT_EQ(list.take(large, 4096), 0);
  EXPECT_EQ(list.take(large, 4096), large);
  EXPECT_EQ(list.take(1, 1), std::nullopt);
  list.give(0, large);
  list.give(large, large);
  EXPECT_EQ(list.take(2 * large, 1), 0);
}

}  // namespace
}  // namespace hetstage::pool
