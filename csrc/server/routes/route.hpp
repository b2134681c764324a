#pragma once

#include "route/call_log.hpp"
#include "route/log.hpp"
#include "server/routes/call_history.hpp"

namespace hetstage::server {

/// Who has a part in a route, and where. It has no memory yet.
struct RouteLayout {
  /// One rank's grant or subscription.
  struct Role {
    ClientId client;
    wire::RouteRole plan;
    std::int64_t closed = 0;  ///< A writer's watermark.
  };
  /// The indices of the roles of each log, and of each queue's cursors.
  struct Members {
    VariableHistory* history = nullptr;
    std::vector<std::size_t> writers;
    std::vector<std::vector<std::size_t>> readers;
  };

  wire::RoutePlan plan;
  std::vector<Role> roles;
  std::vector<Members> variables;  ///< As in the plan.

  std::int64_t data_bytes() const { return plan.size_bytes - plan.data_offset; }
};

/// How many steps and bytes a log has had, up to some entry.
struct LogTotals {
  std::int64_t steps = 0;
  std::int64_t bytes = 0;
};

/// Of the entries before `first`, in a log of `count`.
LogTotals totals_before(const route::Log& log, std::int64_t first, std::int64_t count);

/// The server's side of a route. While that lasts, flow control's records of its variables stay as
/// they were at its start.
class Route : public RouteLayout {
 public:
  /// What the logs and cursors of one variable had at the start.
  struct Start {
    std::vector<std::int64_t> entries;  ///< For each log, as is the next.
    std::vector<Step> floors;
    std::vector<std::vector<route::Position>> positions;  ///< For each queue and rank.
    LogTotals counted;                                    ///< By flow control.
  };
  /// What becomes of each role.
  struct Tenant {
    route::CallLog calls;
    std::optional<SessionId> session;  ///< That it has been handed to.
    bool has_left = false;
    Step closed = before_all_steps;  ///< At the start, as is the `stage.step` that was open.
    wire::TransactionId transaction = 0;
    Step transaction_step = 0;
  };

  /// Throws std::system_error.
  Route(RouteLayout layout, VariableGroup& group);

  route::Log log(std::size_t variable, std::size_t index) const {
    return {arena, plan.variables[variable], index};
  }
  route::Cursor& cursor(std::int64_t offset) const { return arena.at<route::Cursor>(offset); }
  std::optional<std::size_t> find_role(const ClientId& client, bool writes) const;
  bool has_task(const std::string& task) const;

  VariableGroup* group;  ///< Null once it has been revoked.
  Descriptor file;
  route::Arena arena;
  std::vector<Start> starts;
  std::vector<Tenant> tenants;
};

}  // namespace hetstage::server
