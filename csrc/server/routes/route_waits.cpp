#include "server/routes/route_waits.hpp"

#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

TaskSet providers_of(const Route& route, const routing::LastingWait& wait) {
  if (!wait.queue) return route.variables[wait.variable]->variable.writers.tasks();
  return {route.hosts.front().share.plan.variables[wait.variable].queues[*wait.queue].reader.task};
}

}  // namespace

void LocalWaits::add(RequestKey key, const ClientId& client, const wire::RouteWait& report) {
  const auto& [id, offset, bits, index, step, queue] = report;
  const wire::RoutePlan& plan = route_.plan;
  if (offset < 0 || offset >= plan.data_offset || offset % alignof(route::Watermark) != 0 ||
      index >= plan.variables.size() || (queue && *queue >= plan.variables[index].queues.size())) {
    return;
  }
  waits_[key] = {{key, client.task, client.rank, index, step, queue},
                 &route_.arena.at<route::Watermark>(offset),
                 {bits}};
  has_changed_ = true;
}

std::vector<routing::LastingWait> LocalWaits::list() const {
  std::vector<routing::LastingWait> lasting;
  for (const auto& [key, wait] : waits_) {
    if (wait.lasts()) lasting.push_back(wait.about);
  }
  return lasting;
}

std::optional<routing::WaitsChanged> LocalWaits::review() {
  has_changed_ |=
      std::erase_if(waits_, [](const auto& entry) { return !entry.second.lasts(); }) > 0;
  if (!std::exchange(has_changed_, false)) return std::nullopt;
  std::set<Edge> edges;
  routing::WaitsChanged changed;
  for (const auto& [key, wait] : waits_) {
    if (edges.emplace(wait.about.task, wait.about.variable, wait.about.queue).second)
      changed.waits.push_back(wait.about);
  }
  if (std::exchange(told_, edges) == edges) return std::nullopt;
  return changed;
}

Route* find_cycle(std::list<Route>& routes, const FlowState& flow) {
  std::map<std::pair<std::string, std::string>, Route*> edges;
  for (Route& route : routes) {
    for (const Route::News& news : route.news) {
      for (const routing::LastingWait& wait : news.waits) {
        for (const std::string& provider : providers_of(route, wait))
          edges.try_emplace({wait.task, provider}, &route);
      }
    }
  }
  if (edges.empty()) return nullptr;
  WaitGraph graph = wait_graph(flow);
  for (const auto& [waiter, provider] : edges | std::views::keys) graph.add(waiter, {provider});
  for (const auto& [edge, route] : edges) {
    if (graph.waits_for(edge.second, edge.first)) return route;
  }
  return nullptr;
}

void add_waits_to_status(const Route& route, wire::Status& status) {
  for (const Route::News& news : route.news) {
    if (!news.summary) continue;
    for (const routing::LastingWait& wait : news.summary->waits) {
      const Variable& variable = route.variables[wait.variable]->variable;
      const TaskSet providers = providers_of(route, wait);
      status.waits.push_back({wait_id(wait.key), wait.task, wait.rank,
                              wait.queue ? describe_put(variable, wait.step.value_or(0),
                                                        OpenPut::State::throttled, providers)
                                         : describe_read(variable, wait.step, providers)});
    }
  }
  sort_waits(status.waits);
}

}  // namespace hetstage::server
