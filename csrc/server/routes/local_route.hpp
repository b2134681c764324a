#pragma once

#include "route/call_log.hpp"
#include "route/log.hpp"
#include "server/routes/route_messages.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// How many steps and bytes a log has had, up to some entry.
struct LogTotals {
  std::int64_t steps = 0;
  std::int64_t bytes = 0;
};

/// Of the entries before `first`, in a log of `count`.
LogTotals totals_before(const route::Log& log, std::int64_t first, std::int64_t count);

/// How large an arena may be on this server, beside those that it has.
std::int64_t room_for_route(MemoryBudget& memory);
/// Each arena takes a descriptor, and clients must not run short of those.
std::size_t max_routes();

/// One server's arena of a route, and the ranks that use it.
class LocalRoute : public routing::RouteShare {
 public:
  /// What becomes of each role.
  struct Tenant {
    route::CallLog calls;
    std::optional<SessionId> session;  ///< That it has been handed to.
    bool has_left = false;
  };

  /// Throws std::system_error.
  explicit LocalRoute(routing::RouteShare share);
  LocalRoute(const LocalRoute&) = delete;

  /// Copies the steps that are in staging into the logs, as if their ranks had put them there, and
  /// sets the cursors. Returns false if the logs cannot take them.
  bool fill(const BlockStore& store);

  route::Log log(std::size_t variable, std::size_t index) const {
    return {arena, plan.variables[variable], index};
  }
  route::Cursor& cursor(std::int64_t offset) const { return arena.at<route::Cursor>(offset); }

  Descriptor file;
  route::Arena arena;
  std::vector<Tenant> tenants;
  std::vector<std::vector<std::int64_t>> staged_entries;  ///< For each variable and log.

 private:
  bool fill_log(std::size_t variable, std::size_t index, const wire::VariableRoute& unqueued,
                const BlockStore& store);
  bool set_cursor(std::size_t variable, const routing::CursorStart& start);
};

}  // namespace hetstage::server
