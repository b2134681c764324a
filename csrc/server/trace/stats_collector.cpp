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

void Pollster::handle(Report& report) {
  report.status.servers.resize(mail_.group.size);
  polls_[report.ticket] = {std::move(report.status), mail_.group.size};
  mail_.to_all(Poll{report.ticket, report.run});
}

void Pollster::handle(const Figures& figures) {
  auto& [status, servers_left] = polls_.at(figures.ticket);
  add_numbers(status.stats, status.servers.at(figures.node) = figures.stats);
  for (const wire::TaskStatus& task : figures.tasks) {
    const auto known = std::ranges::find(status.tasks, task.name, &wire::TaskStatus::name);
    known == status.tasks.end() ? status.tasks.push_back(task) : add_numbers(*known, task);
  }
  if (--servers_left > 0) return;
  mail_.answer(figures.ticket, std::move(status));
  polls_.erase(figures.ticket);
}

}  // namespace hetstage::server
