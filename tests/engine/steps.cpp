#include <set>

#include "geometry/order.hpp"
#include "random.hpp"
#include "server/core/digest.hpp"
#include "server/flow/steps/step_set.hpp"

namespace hetstage::server {
namespace {

TEST(StepSet, AgreesWithASet) {
  Random random;
  for (int round = 0; round < 200; ++round) {
    StepSet steps;
    std::set<Step> model;
    for (auto left = random.between(1, 100); left > 0; --left) {
      const Step step = random.between(0, 30) * random.between(1, 3);
      ASSERT_EQ(steps.insert(step), model.insert(step).second);
      ASSERT_TRUE(steps.is_valid());
    }
    for (Step step = 0; step < 100; ++step) {
      const auto next = model.lower_bound(step);
      ASSERT_EQ(steps.first_from(step), next == model.end() ? after_all_steps : *next);
    }
  }
}

TEST(StepSet, StaysSmallWhenOneWriterFillsInForAnother) {
  StepSet steps;
  for (const Step first : {5, 0}) {
    for (Step step = first; step < 10'000; step += 10) {
      steps.insert(step);
      ASSERT_LE(steps.runs.size(), 3u);
    }
  }
  EXPECT_EQ(steps.runs.size(), 1u);
}

TEST(StepSet, ForgetsTheLowestOfManyRuns) {
  StepSet steps;
  for (Step root = 0; root < 1000; ++root) steps.insert(root * root);
  EXPECT_EQ(steps.runs.size(), StepSet::max_runs);
  EXPECT_TRUE(steps.may_contain(5) && !steps.contains(4));
  EXPECT_TRUE(steps.contains(999 * 999) && !steps.may_contain(999 * 999 - 1));
}

TEST(Digest, PartsAddUpAndEveryBitCounts) {
  Random random;
  for (int round = 0; round < 300; ++round) {
    const Dims shape = random.shape(random.between(0, 4), 5);
    const wire::ElementType type{"", random.between(1, 20)};
    std::vector<std::byte> bytes(product(shape) * type.size_bytes);
    for (auto& byte : bytes) byte = std::byte(random.between(0, 1));
    const Dims strides = dense_strides(shape, c_order(shape.size()), type.size_bytes);
    const auto digest_of = [&](const Box& box) {
      return digest_elements({bytes.data() + dot(box.lo, strides), strides}, hyperslab_of(box),
                             type);
    };
    const Box whole = Box::whole(shape);
    const Box part = random.box(shape);
    Digest sum = digest_of(part);
    for (const Box& rest : subtract(whole, part)) sum += digest_of(rest);
    ASSERT_EQ(sum, digest_of(whole));
    bytes[random.between(0, bytes.size() - 1)] ^= std::byte(1 << random.between(0, 7));
    ASSERT_NE(sum, digest_of(whole));
  }
}

TEST(Digest, AttrsAreMergedByKey) {
  const auto merged = digest_attrs({R"({"a": 1, "b\"": {"a": [1, "},"]}})", "{}", R"({"a": 2})"});
  EXPECT_EQ(merged, digest_attrs({R"({"b\"": {"a": [1, "},"]}, "a": 2})"}));
  EXPECT_EQ(merged.size(), 2u);
  EXPECT_NE(digest_attrs({R"({"a": 1})"}), digest_attrs({R"({"a": 10})"}));
}

}  // namespace
}  // namespace hetstage::server
