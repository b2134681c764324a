#include "server/trace/stats_collector.hpp"

namespace hetstage::server {
namespace {

/// Adds the members of `more` that are numbers to those of `total`.
template <class Record>
void add_numbers(Record& total, const Record& more) {
  const auto add = []<class T>(T& sum, const T& term) {
    if constexpr (std::is_arithmetic_v<T>) sum += term;
  };
  std::apply(
      [&](auto&... sums) {
        std::apply([&](auto&... terms) { (add(sums, terms), ...); }, more.tied());
      },
      total.tied());
}

}  // namespace

void StatsCollector::handle(CollectStats& report) {
  report.status.servers.resize(mail_.group.size);
  collections_[report.key] = {std::move(report.status), mail_.group.size};
  mail_.to_all(StatsRequest{report.key, report.run});
}

void StatsCollector::handle(const StatsReply& reply) {
  auto& [status, servers_left] = collections_.at(reply.key);
  add_numbers(status.stats, status.servers.at(reply.node) = reply.stats);
  for (const wire::TaskStatus& task : reply.tasks) {
    const auto known = std::ranges::find(status.tasks, task.name, &wire::TaskStatus::name);
    known == status.tasks.end() ? status.tasks.push_back(task) : add_numbers(*known, task);
  }
  if (--servers_left > 0) return;
  mail_.answer(reply.key, std::move(status));
  collections_.erase(reply.key);
}

}  // namespace hetstage::server
