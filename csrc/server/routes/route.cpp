#include "server/routes/route.hpp"

namespace hetstage::server {

void RouteLayout::Host::forget_details() {
  for (wire::VariableRoute& variable : share.plan.variables) {
    variable.logs = std::vector<wire::LogPlan>();
    variable.pattern.reset();
  }
  for (routing::VariableShare& variable : share.variables) {
    variable.exports = std::vector<routing::Feed>();
    variable.imports = std::vector<routing::Feed>();
    for (routing::LogStart& log : variable.logs) log.puts = std::vector<routing::StagedPut>();
  }
}

Route::Route(RouteLayout layout, std::uint64_t its_id, VariableGroup& its_group)
    : RouteLayout(std::move(layout)), id(its_id), group(its_group), counted(variables.size()) {
  for (Host& host : hosts) {
    host.share.plan.id = id;
    host_of[host.node] = news.size();
    news.emplace_back().sessions.resize(host.share.roles.size());
  }
}

}  // namespace hetstage::server
