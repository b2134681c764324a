#include <gtest/gtest.h>

#include <deque>

#include "server/store/pool_growth.hpp"

namespace hetstage::server {
namespace {

constexpr std::int64_t mib = 1 << 20;

/// A pool whose worker runs when the test says so.
struct GrowingPool {
  explicit GrowingPool(std::int64_t memory_bytes = 256 * mib) : pool(memory_bytes, {}) {}

  /// Returns whether the block had its memory already.
  bool put(const std::string& variable, Step step, std::int64_t bytes) {
    const auto block =
        growth.observe(variable, step, bytes, [&] { return pool.allocate(bytes, false); });
    const bool was_backed = block.is_backed();
    block.segment->back(block.offset, bytes);
    blocks.push_back(block);
    growth.resume();
    return was_backed;
  }

  void work() {
    for (; !jobs.empty(); jobs.pop_front()) {
      jobs.front()();
      workers.collect();
    }
  }

  void free_all() {
    for (const auto& block : std::exchange(blocks, {})) pool.free(block);
  }

  pool::Pool pool;
  std::deque<std::function<void()>> jobs;
  Workers workers{1, [this](auto job) { jobs.push_back(std::move(job)); }};
  PoolGrowth growth{pool, workers};
  std::vector<pool::Extent> blocks;
};

TEST(GrowingPools, AreOneStepAheadFromTheThirdOnAlsoAcrossSegments) {
  GrowingPool server;
  for (Step step = 0; step < 5; ++step) {
    for (const auto& [variable, bytes] :
         {std::pair{"u", 5 * mib}, {"u", 3 * mib}, {"v", 7 * mib}}) {
      EXPECT_EQ(server.put(variable, step, bytes), step >= 2) << variable << step;
    }
    server.work();
    EXPECT_LE(server.pool.backed_bytes(), (step + 2) * 15 * mib + 4 * pool::chunk_bytes);
  }
}

TEST(GrowingPools, AreAheadOfSmallBlocks) {
  GrowingPool server;
  for (Step step = 0; step < 200; ++step) {
    EXPECT_TRUE(server.put("u", step, 50'000) || step < 50) << step;
    server.work();
  }
}

TEST(GrowingPools, TakeNothingForAStreamThatDoesNotGrow) {
  GrowingPool server;
  for (Step step = 0; step < 5; ++step) {
    for (const char* variable : {"u", "u", "v"}) server.put(variable, step, 4 * mib);
    EXPECT_TRUE(server.jobs.empty());
    server.free_all();
  }
  EXPECT_EQ(server.pool.backed_bytes(), 12 * mib);
}

TEST(GrowingPools, StayWithinTheirMemory) {
  GrowingPool server(18 * mib);
  for (Step step = 0; step < 4; ++step) {
    server.put("u", step, 4 * mib);
    server.work();
  }
  EXPECT_EQ(server.pool.backed_bytes(), 16 * mib);
}

TEST(GrowingPools, GiveBackASpareOnlyOnceItsWorkerIsDone) {
  GrowingPool server;
  for (Step step = 0; step < 2; ++step) server.put("u", step, 8 * mib);
  server.free_all();
  server.pool.keep_warm(0);
  server.work();
  EXPECT_EQ(server.pool.backed_bytes(), 0);
}

}  // namespace
}  // namespace hetstage::server
