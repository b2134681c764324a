#include "server/routes/route_waits.hpp"

#include "server/flow/waits/waits.hpp"

namespace hetstage::server {

void RouteWaits::add(RequestKey key, const ClientId& client, Route& route,
                     const wire::RouteWait& report) {
  const auto& [id, offset, bits, index, step, queue] = report;
  if (offset < 0 || offset >= route.plan.data_offset || offset % alignof(route::Watermark) != 0 ||
      index >= route.variables.size() ||
      (queue && *queue >= route.plan.variables[index].queues.size())) {
    return;
  }
  const Variable& variable = route.variables[index].history->variable;
  const TaskSet providers = queue ? TaskSet{route.plan.variables[index].queues[*queue].reader.task}
                                  : variable.writers.tasks();
  waits_[key] = {
      client,
      &route,
      &route.arena.at<route::Watermark>(offset),
      {bits},
      providers,
      queue ? describe_put(variable, step.value_or(0), OpenPut::State::throttled, providers)
            : describe_read(variable, step, providers)};
}

void RouteWaits::remove(const Route& route) {
  std::erase_if(waits_, [&](const auto& entry) { return entry.second.route == &route; });
}

Route* RouteWaits::find_cycle() const {
  auto lasting = waits_ | std::views::values | std::views::filter(&Wait::lasts);
  WaitGraph graph = wait_graph(flow_);
  for (const Wait& wait : lasting) graph.add(wait.client.task, wait.providers);
  for (const Wait& wait : lasting) {
    for (const std::string& provider : wait.providers) {
      if (graph.waits_for(provider, wait.client.task)) return wait.route;
    }
  }
  return nullptr;
}

void RouteWaits::add_to(wire::Status& status) const {
  for (const auto& [key, wait] : waits_) {
    if (wait.lasts())
      status.waits.push_back({wait_id(key), wait.client.task, wait.client.rank, wait.text});
  }
  sort_waits(status.waits);
}

}  // namespace hetstage::server
