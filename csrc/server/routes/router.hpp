#pragma once

#include <list>

#include "server/routes/route_replay.hpp"
#include "server/routes/route_waits.hpp"
#include "server/store/block_store.hpp"
#include "server/trace/tracers.hpp"

namespace hetstage::server {

/// Gives steady streams routes, on which their ranks need no server, and revokes a route before any
/// request that concerns it is handled. So the server's other parts never meet a variable that has
/// one. docs/routes.md has the design.
class Router {
 public:
  /// What it needs of its server.
  class Server : public ReplayTarget {
   public:
    /// Calls an open request off, and leaves its reply to the caller.
    virtual void withdraw(RequestKey key) = 0;
    /// Handles all queued messages.
    virtual void drain() = 0;

   protected:
    ~Server() = default;
  };

  Router(const StoreContext& context, FlowState& flow, const BlockStore& store, Tracers& tracers,
         Server& server);

  /// To be called with each request, while no message is queued. Returns true if it has dealt with
  /// it.
  bool intercept(RequestKey key, const ClientId& client, const wire::Request& request);
  /// Likewise before a session leaves.
  void on_leave(SessionId session, const ClientId& client);
  /// Begins and revokes routes. To be called after each event, once no message is queued.
  void review();

  void handle(const StorePut& message) { history_.handle(message); }
  void handle(const Cancel& cancel) { history_.handle(cancel); }
  void handle(CollectStats& report);

  /// The descriptor of a route's arena.
  int arena_fd(std::uint64_t id) const;
  /// Of logs and cursors. Elements count as blocks.
  std::int64_t metadata_bytes() const { return control_bytes_; }

 private:
  /// Revokes the routes that the request concerns without naming their variables.
  void revoke_for(const ClientId& client, const wire::Request& request, const RouteCall& call);
  /// Returns false if the rank has no role, or has been given it already.
  bool hand_over(Route& route, RequestKey key, const ClientId& client, bool writes);
  /// The open requests on its variables, unless one of them cannot be rerouted.
  std::optional<std::vector<std::pair<RequestKey, bool>>> open_requests(
      const RouteLayout& layout) const;
  void begin(VariableGroup& group);
  void revoke(Route& route);
  template <class Condition>
  void revoke_if(const Condition& condition);
  /// Traces the calls on all routes, and forgets the revoked ones that all their ranks have left.
  void collect_calls();

  const bool is_enabled_;
  const std::int64_t puts_to_earn_route_;
  Mailbox& mail_;
  MemoryBudget& memory_;
  FlowState& flow_;
  const BlockStore& store_;
  Tracers& tracers_;
  Server& server_;
  CallHistory history_{flow_};
  RouteWaits waits_{flow_};
  std::list<Route> routes_;
  std::uint64_t last_id_ = 0;
  std::int64_t control_bytes_ = 0;
  std::map<SessionId, wire::Failure> failures_;  ///< Each is the reply to that session's next put.

  // For `review`:
  VariableGroup* steadier_ = nullptr;
  std::optional<RequestKey> last_request_;
  bool must_check_waits_ = false;
};

}  // namespace hetstage::server
