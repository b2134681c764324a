#pragma once

#include "server/routes/route.hpp"

namespace hetstage::server {

/// The waits that ranks have reported from their routes.
///
/// Flow control never decides by one of these. If one is part of a cycle of waits, its route is
/// revoked, and the rank's next request has it let a put past a queue, or prove a deadlock.
class RouteWaits {
 public:
  explicit RouteWaits(const FlowState& flow) : flow_(flow) {}

  /// Ignores a report that does not fit the route.
  void add(RequestKey key, const ClientId& client, Route& route, const wire::RouteWait& report);
  void remove(RequestKey key) { waits_.erase(key); }
  void remove(const Route& route);
  bool empty() const { return waits_.empty(); }

  /// A route with a wait on a cycle, if there is one.
  Route* find_cycle() const;
  void add_to(wire::Status& status) const;

 private:
  struct Wait {
    ClientId client;
    Route* route = nullptr;
    const route::Watermark* watermark = nullptr;
    route::Watermark::Sample seen;
    TaskSet providers;
    std::string text;

    bool lasts() const { return !watermark->has_changed(seen); }
  };

  const FlowState& flow_;
  ByRequest<Wait> waits_;
};

}  // namespace hetstage::server
