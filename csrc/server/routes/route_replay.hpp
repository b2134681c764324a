#pragma once

#include "server/routes/route.hpp"

namespace hetstage::server {

/// Flow control's part in revoking a route, which brings it up to date with the frozen watermarks:
/// the steps that all readers have released are skipped, and the hosts make the later puts again as
/// requests. So the cost does not grow with the time that the route has lasted.
class RouteRevocation {
 public:
  RouteRevocation(Route& route, FlowState& flow);

  Route& route;

  /// Each host sends these in turn, and all must have before the step that follows.
  void receive(std::size_t host, routing::Frozen& frozen) { frozen_[host] = std::move(frozen); }
  routing::Tally choose_skipped();
  void receive(std::size_t host, routing::Tallied& tallied) { tallied_[host] = std::move(tallied); }
  void skip_released();
  void receive(std::size_t host, routing::Replayed& replayed);
  void move_ranks();

  /// That have been put through the route, in its busiest log.
  std::int64_t steps() const;
  /// Of the sessions whose puts have returned, and have now been refused.
  std::map<SessionId, wire::Failure> failures;

 private:
  Variable& variable_at(std::size_t index) { return route.variables[index]->variable; }
  void note_put_steps(std::size_t index, Step floor, const routing::Skipped& skipped);
  void move_writers(std::size_t index);
  void move_readers(std::size_t index);
  template <class Visit>
  void for_each_cursor(std::size_t index, const Visit& visit);

  FlowState& flow_;
  std::vector<routing::Frozen> frozen_;  ///< For each host, as is the next.
  std::vector<routing::Tallied> tallied_;
  std::vector<Step> skipped_to_;  ///< For each variable.
};

}  // namespace hetstage::server
