#pragma once

#include "server/routes/route.hpp"

namespace hetstage::server {

/// Clears flow control of the requests on a route's variables, so that the route can start.
///
/// Those that wait are taken back, to be made again. Those that other servers are working on cannot
/// be, since they may already have had their effect, and so they are waited for.
class RouteSettling {
 public:
  enum class Status : std::uint8_t {
    busy,
    settled,
    hopeless,  ///< A request is open that no route could take.
  };
  struct Withdrawn {
    RequestKey key;
    ClientId client;
    bool writes = false;
  };

  RouteSettling(RouteLayout layout, FlowState& flow);

  Status status() const;
  /// Once it is settled. Flow control has forgotten them when its messages have been handled.
  std::vector<Withdrawn> withdraw();

 private:
  bool has(const OpenPut& put) const { return variables_.contains(put.variable); }
  bool has(const OpenRead& read) const;

  FlowState& flow_;
  RouteLayout layout_;
  std::set<const Variable*> variables_;
};

}  // namespace hetstage::server
