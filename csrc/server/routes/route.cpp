#include "server/routes/route.hpp"

namespace hetstage::server {

LogTotals totals_before(const route::Log& log, std::int64_t first, std::int64_t count) {
  if (count <= 0) return {};
  const auto index = std::min(first, count - 1);
  const route::Entry entry = log.entry(index);
  if (!log.is_intact(entry, index)) return {};
  const bool is_included = index < first;
  return {entry.steps_before + is_included, entry.bytes_before + is_included * entry.size_bytes};
}

Route::Route(RouteLayout layout, VariableGroup& its_group)
    : RouteLayout(std::move(layout)),
      group(&its_group),
      file(route::Arena::create(plan)),
      arena(file, plan, true),
      starts(variables.size()) {
  for (const Role& role : roles) {
    tenants.push_back({route::CallLog(arena, role.plan.call_log, variables.size())});
  }
}

std::optional<std::size_t> Route::find_role(const ClientId& client, bool writes) const {
  const auto found = std::ranges::find_if(roles, [&](const Role& role) {
    return role.plan.writes == writes && role.client.rank == client.rank &&
           role.client.task == client.task;
  });
  return found == roles.end() ? std::nullopt : std::optional(found - roles.begin());
}

bool Route::has_task(const std::string& task) const {
  return std::ranges::any_of(roles, [&](const Role& role) { return role.client.task == task; });
}

}  // namespace hetstage::server
