#pragma once

#include "client/function_ref.hpp"
#include "client/transport/connection.hpp"
#include "route/role.hpp"

namespace hetstage::client {

/// Wakes the server, if it waits for what the rank has just done.
inline void signal_server(Connection& connection, const route::Role& role) {
  if (role.arena().doorbell().take()) connection.follow_up(0, wire::RouteSignal{role.plan().id});
}

/// The waiting of one call on a route. It spins briefly, then sleeps on a futex, and tells the
/// server only of a wait that lasts.
class RouteWaiter {
 public:
  /// For a get or a put of this step, or else for the next step.
  RouteWaiter(const std::shared_ptr<Connection>& connection, const route::Role& role,
              wire::Spinner& spinner, const Wait& wait, std::optional<Step> step,
              bool is_put = false)
      : connection_(connection),
        role_(role),
        spinner_(spinner),
        wait_(wait),
        step_(step),
        is_put_(is_put) {}

  /// Returns true when a blocked call is to be tried again. Returns false if it is not blocked, or
  /// if the server must answer it: when its time is up, or when it `is_overdue`.
  bool await(const route::Outcome& outcome, FunctionRef<bool()> is_overdue);

 private:
  void report(const route::Outcome& outcome);

  const std::shared_ptr<Connection>& connection_;
  const route::Role& role_;
  wire::Spinner& spinner_;
  const Wait& wait_;
  const std::optional<Step> step_;
  const bool is_put_;
  std::optional<Call> report_;
};

}  // namespace hetstage::client
