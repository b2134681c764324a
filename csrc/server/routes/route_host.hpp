#pragma once

#include "server/store/block_store.hpp"
#include "server/trace/tracers.hpp"

namespace hetstage::server {
namespace routing {
struct HandOver;
}

/// Keeps this server's arenas of routes, and does with them what the Router says.
class RouteHost {
 public:
  /// What it needs of its server.
  class Gateway {
   public:
    /// Calls a request off, and leaves its reply to the caller. Returns false if it is not open.
    virtual bool withdraw(RequestKey key) = 0;
    /// Makes a request for a session, even if that has left.
    virtual void replay(RequestKey key, const ClientId& client, wire::Request request) = 0;

   protected:
    ~Gateway() = default;
  };

  RouteHost(const StoreContext& context, const BlockStore& store, Tracers& tracers,
            Gateway& gateway);
  ~RouteHost();

  /// To be called with each request of a client. Returns true if it has dealt with it.
  bool intercept(RequestKey key, const ClientId& client, wire::Request& request);
  /// To be called after each event, once no message is queued. Returns true if it has done
  /// something, and is then to be called again.
  bool review();

  void handle(const ToRouteHost& message);
  void handle(const Barrier& barrier);
  void handle(const Answer& answer);
  void handle(const Fail& fail);
  void handle(const Disconnected& notice);

  /// The descriptor of a route's arena.
  int arena_fd(std::uint64_t id) const;
  /// Of logs and cursors. Elements count as blocks.
  std::int64_t metadata_bytes() const { return control_bytes_; }

 private:
  struct Hosted;
  struct Receiver;

  Hosted* find_live(std::uint64_t id) const;
  void follow(Hosted& route);
  void want_revocation(Hosted& route);
  /// With no route, the client makes its request again.
  void reroute(const routing::HandOver& message, Hosted* route);
  /// Makes the next request of a replay, or ends that.
  void replay_next();
  /// Traces the calls on all routes, and forgets the revoked ones that all their ranks have left.
  void collect_calls();

  Mailbox& mail_;
  MemoryBudget& memory_;
  const BlockStore& store_;
  Tracers& tracers_;
  Gateway& gateway_;
  std::map<std::uint64_t, std::unique_ptr<Hosted>> routes_;
  std::int64_t control_bytes_ = 0;
  bool has_waits_ = false;  ///< Some route may have.

  Hosted* replaying_ = nullptr;
  std::optional<RequestKey> open_replay_;
  wire::RequestId next_replay_ = first_replay_request;
};

}  // namespace hetstage::server
