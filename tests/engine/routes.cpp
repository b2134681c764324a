// Threads in the place of a route's ranks. They share one mapping, so that the thread sanitizer
// sees who touches what.

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "route/log_reader.hpp"
#include "route/log_writer.hpp"

namespace hetstage::route {
namespace {

constexpr std::uint32_t writer_ranks = 3;
constexpr std::int64_t reader_ranks = 2;
constexpr std::int64_t block_numbers = 24;
constexpr std::int64_t number_bytes = sizeof(std::int64_t);

wire::RoutePlan plan_of(bool transactional) {
  wire::RoutePlan plan{.data_offset = 64 << 10, .size_bytes = 128 << 10};
  auto& variable = plan.variables.emplace_back(
      wire::VariableRoute{"u", {"<i8", number_bytes}, 1, transactional});
  for (std::int64_t rank = 0; rank < writer_ranks; ++rank) {
    variable.logs.push_back(
        {4096 * (rank + 1), line_bytes * rank, plan.data_offset + 4096 * rank, 5, 256, 1});
  }
  auto& queue = variable.queues.emplace_back(wire::QueuePlan{{.queue = 2}});
  for (std::int64_t rank = 0; rank < reader_ranks; ++rank)
    queue.cursors.push_back(2048 + line_bytes * rank);
  return plan;
}

template <class Attempt>
bool succeeds(const Attempt& attempt) {
  for (;;) {
    const Outcome outcome = attempt();
    if (!outcome.is_blocked()) return outcome.is_done();
    outcome.awaited->sleep(outcome.seen, std::chrono::hours(1));
  }
}

class Routes : public testing::TestWithParam<bool> {
 protected:
  Routes() {
    for (std::uint32_t rank = 0; rank < writer_ranks; ++rank)
      EXPECT_TRUE(log(rank).closed().advance(-1));
    for (const auto offset : variable.queues[0].cursors) {
      auto& cursor = arena.at<Cursor>(offset);
      EXPECT_TRUE(cursor.position.advance(Position{}.value()) && cursor.released.advance(-1));
    }
  }

  Log log(std::uint32_t rank) const { return {arena, variable, rank}; }

  /// Returns how many puts have succeeded. Element `i` of step `k` is `k + i`.
  std::int64_t write(std::uint32_t rank) const {
    LogWriter writer(arena, variable, {.index = rank});
    const std::int64_t first = rank * block_numbers;
    wire::Put put{{"u", 0, variable.type, Dims{writer_ranks * block_numbers}},
                  {{first}, {first + block_numbers}},
                  {0}};
    for (Step& step = put.header.step;; ++step) {
      if (!succeeds([&] { return writer.reserve(put, variable.transactional); })) return step;
      auto* numbers = reinterpret_cast<std::int64_t*>(writer.place());
      std::iota(numbers, numbers + block_numbers, step + first);
      if (!writer.publish(put, step)) return step;
      if (variable.transactional && !writer.log().closed().advance(step)) return step + 1;
    }
  }

  /// Returns the last step that it has been offered.
  Step read(std::int64_t rank) const {
    LogReader reader(arena, variable,
                     {.cursor = variable.queues[0].cursors[rank],
                      .first_entries = std::vector<std::int64_t>(writer_ranks)});
    for (Step last = -1, step = 0;; last = step) {
      if (!succeeds([&] { return LogReader::next(std::array{&reader}, last, step); })) return last;
      EXPECT_EQ(step, last + 1);
      const wire::GetReply* reply = nullptr;
      EXPECT_TRUE(reader.get({"u", step}, reply).is_done());
      for (const wire::Piece& piece : reply->pieces) {
        const auto* numbers = &arena.at<std::int64_t>(piece.planes[0].place.offset);
        for (std::int64_t at = 0; at < block_numbers; ++at)
          EXPECT_EQ(numbers[at], step + piece.at[0] + at);
      }
    }
  }

  const wire::RoutePlan plan = plan_of(GetParam());
  const wire::VariableRoute& variable = plan.variables[0];
  const Arena arena{Arena::create(plan), plan, true};
};

TEST_P(Routes, TheFrozenValuesAreThoseOfTheCallsThatSucceeded) {
  std::vector<std::int64_t> puts(writer_ranks), heads;
  std::vector<Step> offers(reader_ranks), positions;
  {
    std::vector<std::jthread> ranks;
    for (std::uint32_t rank = 0; rank < writer_ranks; ++rank)
      ranks.emplace_back([&, rank] { puts[rank] = write(rank); });
    for (int rank = 0; rank < reader_ranks; ++rank)
      ranks.emplace_back([&, rank] { offers[rank] = read(rank); });
    while (log(0).head().load().value() < 2000)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    for (std::uint32_t rank = 0; rank < writer_ranks; ++rank) {
      heads.push_back(log(rank).head().freeze());
      log(rank).closed().freeze();
    }
    for (const auto offset : variable.queues[0].cursors) {
      positions.push_back(Position::of(arena.at<Cursor>(offset).position.freeze()).step);
      arena.at<Cursor>(offset).released.freeze();
    }
  }
  EXPECT_EQ(puts, heads);
  EXPECT_EQ(offers, positions);
  EXPECT_LE(std::ranges::max(heads),
            std::ranges::min(positions) + 1 + variable.queues[0].reader.queue);
}

INSTANTIATE_TEST_SUITE_P(PlainAndInBlocks, Routes, testing::Bool());

}  // namespace
}  // namespace hetstage::route
