#pragma once

// Revoking a route. Its watermarks are frozen, and flow control is brought up to date with what
// they show: the steps that all readers have released are skipped, and the later puts are made
// again as requests. So the cost does not grow with the time that the route has lasted.

#include "server/routes/route.hpp"

namespace hetstage::server {

/// What a replay needs of its server.
class ReplayTarget {
 public:
  /// Handles a request of this session to its end. Returns its failure, if any.
  virtual std::optional<wire::Failure> replay(SessionId session, const ClientId& client,
                                              wire::Request request) = 0;

 protected:
  ~ReplayTarget() = default;
};

struct ReplayResult {
  std::int64_t steps = 0;  ///< That have been put through the route, in its busiest log.
  /// Of the sessions whose puts have returned, and have now been refused.
  std::map<SessionId, wire::Failure> failures;
};

ReplayResult replay_route(Route& route, FlowState& flow, ReplayTarget& target);

}  // namespace hetstage::server
