// Threads share clients and a server whose workers spill, convert, run plugins and write backups.

#include <gtest/gtest.h>

#include <numeric>

#include "service.hpp"

namespace hetstage {
namespace {

using client::Client;
using Numbers = std::vector<std::int64_t>;

constexpr std::int64_t number_bytes = sizeof(std::int64_t);
const wire::ElementType number_type{"<i8", number_bytes};

/// So that a thread that fails does not leave the others waiting for good.
client::Wait patiently() { return client::Wait::for_seconds(60); }

/// A square array that counts up, in C order, from its step.
struct Square {
  Square(std::string name, Step step, std::int64_t side)
      : shape{side, side},
        strides{side * number_bytes, number_bytes},
        put{{std::move(name), step, number_type, shape}, Box::whole(shape), c_order(2)},
        numbers(side * side) {
    std::iota(numbers.begin(), numbers.end(), step);
  }

  kernels::Source source() const {
    return {reinterpret_cast<const std::byte*>(numbers.data()), strides};
  }
  kernels::Target target(Numbers& into) const {
    return {reinterpret_cast<std::byte*>(into.data()), strides};
  }

  bool is_read_by(Client& client, wire::Form form = {}) const {
    auto reading = client.get({put.header.name, put.header.step, {}, std::move(form)});
    reading.await(patiently());
    Numbers got(numbers.size());
    reading.copy_to(target(got));
    return got == numbers;
  }

  Dims shape;
  Dims strides;
  wire::Put put;
  Numbers numbers;
};

/// Inline, just too large for that, and large.
std::int64_t side_at(Step step) { return std::array{4, 48, 160}[step % 3]; }

class Staging : public testing::TestWithParam<Policy> {
 protected:
  Staging() { std::filesystem::create_directory(config.spill_folder); }

  Client connect(bool tcp = false) { return {{.address = folder.path, .tcp = tcp}, {}, {}}; }

  TemporaryFolder folder;
  server::Config config{.group = {.hosts = {wire::host_name()}},
                        .memory_bytes = 2 << 20,
                        .spill_folder = folder.path / "spill",
                        .policy = GetParam(),
                        .threads = 2,
                        .plugins = {{"same"}},
                        .run_plugin = [](const server::PluginInput& input) -> server::PluginOutput {
                          return {input.type, input.shape, {input.data, input.data.get()}};
                        },
                        .trace_file = folder.path / "trace.csv"};
};

TEST_P(Staging, ThreadsPutLendAndReadEachOthersSteps) {
  constexpr int threads = 6;
  const Service service(folder.path, config);
  Client clients[]{connect(), connect(), connect(true)};
  in_threads(threads, [&](int thread) {
    Client& client = clients[thread % std::size(clients)];
    for (Step step = 0; step < 18; ++step) {
      const Square own(text("u", thread), step, side_at(step));
      if (step % 4 == 3) {
        const auto loan = client.lend(own.put, own.source(), {});
        EXPECT_TRUE(own.is_read_by(client));
        client.loans().reclaim(*loan, {});
      } else if (step % 4 == 2) {
        const auto call = client.put_async(own.put, own.source(), {patiently().deadline});
        call->await({});
        EXPECT_FALSE(call->failure());
      } else {
        client.put(own.put, own.source(), patiently());
      }
      const Square neighbours(text("u", (thread + 1) % threads), step, side_at(step));
      EXPECT_TRUE(neighbours.is_read_by(client, {.layout = {.fortran = true}}));
      EXPECT_TRUE(neighbours.is_read_by(client, {.plugin = "same"}));
      if (step % 4 == 1) client.ask(wire::Delete{neighbours.put.header.name, step}, {});
    }
  });
  const auto status = std::get<wire::Status>(clients[0].ask(wire::GetStatus{}, {}));
  EXPECT_GT(status.stats.peak_spilled_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Policies, Staging,
                         testing::Values(Policy::rad, Policy::rasar, Policy::rasia, Policy::sahr));

using Lasting = Staging;

TEST_P(Lasting, ThreadsGoOnThroughBackupsAndCrashes) {
  config.keep_folder = folder.path / "keep";
  config.rejoin_seconds = config.patience_seconds = 600;
  std::filesystem::create_directory(config.keep_folder);
  std::optional<Service> service(std::in_place, folder.path, config);
  Client client = connect();
  std::atomic<bool> enough = false;
  in_threads(4, [&](int thread) {
    if (thread == 0) {
      for (Step step : {3, 6, 9}) {
        EXPECT_TRUE(Square("u1", step, side_at(step)).is_read_by(client));
        client.ask(wire::Save{folder.path / "backup"}, {});
        service.emplace(folder.path, config);
      }
      enough = true;
      return;
    }
    for (Step step = 0; !enough; ++step) {
      const Square own(text("u", thread), step, side_at(step));
      const auto get_async = [&](const std::string& name) {
        const auto reading = std::make_shared<client::GetOperation>(
            client.get({.name = name, .step = step, .wait_mode = {.blocking = false}}));
        return client.await_async(reading, {patiently().deadline});
      };
      const auto wanted = get_async(own.put.header.name), unwanted = get_async("never");
      if (step % 2 == 0) {
        client.put(own.put, own.source(), patiently());
      } else {
        client.put_async(own.put, own.source(), {});
        client.async_puts.await({}, patiently());
      }
      unwanted->cancel();
      wanted->await({});
      unwanted->await({});
      EXPECT_TRUE(!wanted->failure() && unwanted->was_cancelled());
      EXPECT_TRUE(own.is_read_by(client, {.layout = {.fortran = true}}));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Policies, Lasting, testing::Values(Policy::sahr));

TEST(Kernels, CallersAndTheirThreadsShareNothing) {
  const Square square("", 0, 640);
  const Dims turned{square.strides[1], square.strides[0]};
  in_threads(2, [&](int) {
    Numbers between(square.numbers.size()), back(between.size());
    std::byte* const data = square.target(between).data;
    kernels::copy({data, turned}, square.source(), square.shape, number_bytes, {.threads = 3});
    kernels::copy(square.target(back), {data, turned}, square.shape, number_bytes, {.threads = 3});
    EXPECT_TRUE(back == square.numbers);
  });
}

}  // namespace
}  // namespace hetstage
