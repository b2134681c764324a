#pragma once

#include "server/core/dispatch.hpp"
#include "server/flow/flow_state.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// Stands in front of flow control. It gives steady streams routes, on which their ranks need no
/// flow control, and revokes a route before any request that concerns it is handled. So the other
/// parts never meet a variable that has one. docs/routes.md has the design.
///
/// One route starts or is revoked at a time, and clients' new requests are held back meanwhile.
class Router {
 public:
  /// What clients' requests come to flow control as, and all that must not overtake those.
  template <class Body>
  static constexpr bool intercepts = is_one_of<Body, AdmitPut, LocateGet, FlowRequest, ClientLeft,
                                               RequestCancelled, FileMoved, BarrierAck>;

  Router(const StoreContext& context, FlowState& flow);
  ~Router();

  /// Returns true if it has taken the message.
  template <class Body>
  bool intercept(Body& message);
  /// To be called after each event, once no message is queued. Returns true if it has done
  /// something, and is then to be called again.
  bool review();

  void handle(const ToRouter& message);
  void handle(const PutIndexed& message);
  void handle(const Alarm& alarm);
  void handle(CollectStats& report);

 private:
  class State;

  std::unique_ptr<State>
      state_;  ///< Null if the service has no routes, or this is no flow control.
};

}  // namespace hetstage::server
