#pragma once

#include <list>

#include "cluster.hpp"
#include "route/role.hpp"

namespace hetstage::simulation {

/// A client's calls on its routes, with the real logs and cursors. Whatever takes time in a process
/// is a delay here, so the server can revoke a route in the middle of a copy.
class RouteClient {
 public:
  struct Call {
    const wire::Request& request;
    const std::string& data;  ///< Of a put.
    std::optional<Time> deadline;
    /// Is given nothing if the call has been declined. A get's reply has its elements inline.
    std::function<void(std::optional<wire::Reply>)> done;
  };
  /// Sends a request that has no reply, and returns what ends it.
  using Report = std::function<std::function<void()>(wire::RouteWait)>;

  using Signal = std::function<void(wire::RouteSignal)>;

  RouteClient(World& world, Cluster& cluster, Report report, Signal signal)
      : world_(world), cluster_(cluster), report_(std::move(report)), signal_(std::move(signal)) {}

  void join(const wire::Reroute& reply, const Descriptor& arena);
  /// Leaves the routes of the request's variable.
  void leave(const wire::Request& request);
  /// Nothing is called any more.
  void kill() { roles_.clear(); }

  /// Returns false if it has no route for the call.
  bool make(Call call);

 private:
  using RolePtr = std::shared_ptr<route::Role>;
  using Attempt = std::function<void()>;

  RolePtr find(const wire::Request& request, bool writes) const;
  void attempt(route::Role& role, const Call& call, const wire::Put& put);
  void attempt(route::Role& role, const Call& call, const wire::Get& get);
  void attempt(route::Role& role, const Call& call, const wire::NextStep& next);
  void attempt(route::Role& role, const Call& call, const wire::Describe& describe);
  void attempt(route::Role& role, const Call& call, const wire::Release& release);
  void attempt(route::Role& role, const Call& call, const wire::EndStep& end);
  void attempt(route::Role& role, const Call& call);
  /// Tries again when the outcome's watermark has changed, or gives the call up.
  void wait(route::Role& role, const Call& call, const route::Outcome& outcome,
            std::optional<Step> step, std::function<bool()> is_overdue);
  void finish(route::Role& role, const Call& call, std::optional<wire::Reply> reply);
  void signal_server(const route::Role& role);
  /// Unless the role has been left by then.
  std::function<void()> while_joined(route::Role& role, std::function<void()> event) const;

  World& world_;
  Cluster& cluster_;
  const Report report_;
  const Signal signal_;
  std::list<RolePtr> roles_;
};

}  // namespace hetstage::simulation
