#include "server/convert/access_patterns.hpp"

#include "random.hpp"

namespace hetstage::server {
namespace {

struct Habits : testing::Test {
  using Result = AccessPatterns::Result;
  using Boxes = std::vector<Box>;

  const Box whole{{0, 0}, {100, 100}};
  const Box corner{{0, 0}, {10, 10}};
  const Transform transposed{{{1, 0}}};
  AccessPatterns patterns;
  StepId step = 1;

  void ask(const std::string& task, const Box& box, Result result = Result::miss) {
    patterns.note("u", task, transposed, box, step, result);
  }

  Boxes planned(const Box& block, const std::vector<std::string>& uninterested = {}) const {
    Boxes boxes;
    for (const auto& job : patterns.jobs("u", block, uninterested)) boxes.push_back(job.box);
    return boxes;
  }

  /// Whether anything is converted ahead for it.
  bool next_step(const std::vector<std::string>& uninterested = {}) {
    ++step;
    patterns.age("u", uninterested);
    return !planned(whole, uninterested).empty();
  }

  /// The steps that are sat out after the reader has come too soon.
  int rest_after_lateness() {
    ask("ana", corner, Result::late);
    int steps = 0;
    for (; !next_step() && steps < 1000; ++steps) ask("ana", corner);
    return steps;
  }
};

TEST_F(Habits, BoxesThatIntersectAreMergedForAllTheirTasks) {
  ask("a", corner);
  ask("b", {{5, 5}, {20, 20}});
  ask("c", {{50, 50}, {60, 60}});
  const auto jobs = patterns.jobs("u", whole, {});
  ASSERT_EQ(jobs.size(), 2u);
  EXPECT_EQ(jobs[0].box, (Box{{0, 0}, {20, 20}}));
  EXPECT_EQ(jobs[0].tasks, (std::set<std::string>{"a", "b"}));
  EXPECT_EQ(jobs[1].tasks, (std::set<std::string>{"c"}));
}

TEST_F(Habits, RecipesAndVariablesAreKeptApart) {
  ask("ana", corner);
  patterns.note("u", "ana", {{{0, 1}}}, whole, step, Result::miss);
  patterns.note("v", "ana", transposed, whole, step, Result::miss);
  const auto jobs = patterns.jobs("u", whole, {});
  ASSERT_EQ(jobs.size(), 2u);
  for (const auto& job : jobs) {
    EXPECT_EQ(job.box,
              job.transform.arrangement.order == transposed.arrangement.order ? corner : whole);
  }
}

TEST_F(Habits, ABlockGetsOnlyItsOwnPart) {
  ask("ana", corner);
  EXPECT_EQ(planned({{5, 0}, {50, 100}}), (Boxes{{{5, 0}, {10, 10}}}));
  EXPECT_EQ(planned({{10, 0}, {50, 100}}), Boxes{});
  EXPECT_EQ(planned({{0}, {100}}), Boxes{});
}

TEST_F(Habits, ABoxExpiresUnlessItIsAskedForAgain) {
  ask("ana", whole);
  for (int idle = 0; idle < AccessPatterns::lifetime_steps; ++idle) {
    ask("ana", corner);
    next_step();
    EXPECT_EQ(planned(whole), Boxes{whole});
  }
  next_step();
  EXPECT_EQ(planned(whole), Boxes{corner});
}

TEST_F(Habits, StepsThatATaskDoesNotReadCostNeitherWorkNorAge) {
  ask("ana", corner);
  for (int idle = 0; idle < 100; ++idle) EXPECT_FALSE(next_step({"ana"}));
  EXPECT_TRUE(next_step());
}

TEST_F(Habits, LatenessIsForgivenOnceAndThenEarnsLongerRestsUpToALimit) {
  std::vector<int> rests;
  while (rests.size() < 12) rests.push_back(rest_after_lateness());
  EXPECT_EQ(rests[0], 0);
  EXPECT_GT(rests[2], rests[1]);
  EXPECT_TRUE(std::ranges::is_sorted(rests));
  EXPECT_NEAR(rests.back(), AccessPatterns::max_rest_steps, 1);

  for (int hits = 0; hits < 12; ++hits) {
    ask("ana", corner, Result::hit);
    EXPECT_TRUE(next_step());
  }
  EXPECT_EQ(rest_after_lateness(), 0);
}

TEST_F(Habits, AStepIsLateOnceHoweverManyRanksReadIt) {
  for (int rank = 0; rank < 8; ++rank) ask("ana", corner, Result::late);
  EXPECT_TRUE(next_step());
}

TEST_F(Habits, OneTasksRestIsNotAnothers) {
  const Box far{{50, 50}, {60, 60}};
  for (int late = 0; late < 2; ++late) {
    ask("ana", corner, Result::late);
    ask("viz", far, Result::hit);
    next_step();
  }
  EXPECT_EQ(planned(whole), Boxes{far});
}

TEST_F(Habits, ARestlessReaderIsRememberedOnlyUpToABoundAndForAWhile) {
  for (std::int64_t x = 0; x < 5000; ++x) ask("ana", {{x, 0}, {x + 1, 1}});
  EXPECT_EQ(planned({{0, 0}, {5000, 1}}).size(), AccessPatterns::max_boxes);
  for (int idle = 0; idle <= AccessPatterns::lifetime_steps; ++idle) next_step();
  ask("viz", corner);
  EXPECT_EQ(planned(whole), Boxes{corner});
}

}  // namespace
}  // namespace hetstage::server
