#pragma once

#include "pool/free_list.hpp"
#include "route/log.hpp"
#include "server/routes/call_history.hpp"

namespace hetstage::server {

/// Who has a part in a route, and where. It has no memory yet.
struct RouteLayout {
  /// A server that has ranks of the route.
  struct Host {
    NodeId node = 0;
    routing::RouteShare share;
    std::int64_t control_bytes = route::line_bytes;  ///< The doorbell comes first.

    /// Sets room aside among the logs and cursors, and returns its offset.
    std::int64_t take_control(std::int64_t bytes) {
      return std::exchange(control_bytes, control_bytes + pool::round_up(bytes, route::line_bytes));
    }
    /// Drops what only the host itself needs, once it has been sent.
    void forget_details();
  };
  struct RoleIndex {
    std::size_t host = 0;
    std::uint32_t role = 0;
  };

  std::vector<Host> hosts;
  std::vector<VariableHistory*> variables;  ///< As in each plan.
  /// For each variable, the host whose first log has an entry in every step, and so counts them.
  std::vector<std::size_t> counting_hosts;
  /// For each variable, if not 0: its steps are this far apart.
  std::vector<Step> strides;
  std::map<std::pair<RankKey, bool>, RoleIndex> roles;  ///< By rank, and whether it writes.
  TaskSet tasks;
  TaskSet tasks_that_close_all;

  /// Of a variable that is not on the route: whether its `stage.step` blocks close steps of it,
  /// which flow control learns only when the route is revoked.
  bool closes_late(const Variable& variable) const {
    return std::ranges::any_of(tasks_that_close_all, [&](const std::string& task) {
      return variable.writers.knows(task);
    });
  }
};

/// Flow control's side of a route. While that lasts, its records of the variables stay as they were
/// at the start.
struct Route : RouteLayout {
  /// What is known of each host.
  struct News {
    std::vector<std::optional<SessionId>> sessions;  ///< That the roles have been handed to.
    std::vector<routing::LastingWait> waits;
    std::optional<routing::Summary> summary;
  };
  /// Of one variable, by flow control at the start.
  struct Counted {
    std::int64_t steps = 0;
    std::int64_t bytes = 0;
  };

  Route(RouteLayout layout, std::uint64_t id, VariableGroup& group);

  std::uint64_t id;
  VariableGroup& group;
  std::map<NodeId, std::size_t> host_of;
  std::vector<News> news;
  std::vector<Counted> counted;
};

}  // namespace hetstage::server
