#pragma once

// The waits that ranks report from their routes. Flow control never decides by one of these. If one
// is part of a cycle of waits, its route is revoked, and the rank's next request has it let a put
// past a queue, or prove a deadlock.

#include <list>

#include "server/routes/local_route.hpp"
#include "server/routes/route.hpp"

namespace hetstage::server {

/// Those of one server's ranks on one route.
class LocalWaits {
 public:
  explicit LocalWaits(const LocalRoute& route) : route_(route) {}

  /// Ignores a report that does not fit the route.
  void add(RequestKey key, const ClientId& client, const wire::RouteWait& report);
  void remove(RequestKey key) { has_changed_ |= waits_.erase(key) > 0; }
  bool empty() const { return waits_.empty(); }

  std::vector<routing::LastingWait> list() const;
  /// Forgets those that are over. Returns what flow control must be told, if anything.
  std::optional<routing::WaitsChanged> review();

 private:
  struct Wait {
    routing::LastingWait about;
    const route::Watermark* watermark = nullptr;
    route::Watermark::Sample seen;

    bool lasts() const { return !watermark->has_changed(seen); }
  };
  using Edge = std::tuple<std::string, std::uint32_t, std::optional<std::uint32_t>>;

  const LocalRoute& route_;
  ByRequest<Wait> waits_;
  bool has_changed_ = false;
  std::set<Edge> told_;
};

/// A route with a wait on a cycle, if there is one.
Route* find_cycle(std::list<Route>& routes, const FlowState& flow);

void add_waits_to_status(const Route& route, wire::Status& status);

}  // namespace hetstage::server
