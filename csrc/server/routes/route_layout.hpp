#pragma once

// Whether a group of variables can have a route, and what its arenas would be like.

#include "server/routes/route.hpp"

namespace hetstage::server {

struct LayoutContext {
  FlowState& flow;
  const CallHistory& history;
  const Config& config;
  std::int64_t room_bytes = 0;  ///< On this server. The others refuse an arena themselves.
};

/// None if the group's options, tasks or recent calls rule a route out, or if it would be too
/// large.
std::optional<RouteLayout> lay_out_route(const VariableGroup& group, const LayoutContext& context);

/// How many steady steps the group must have had. A route's memory takes time to set up, so one
/// begins when the calls that it would have saved have cost about as much.
std::int64_t steps_to_earn_route(const VariableGroup& group, std::int64_t min_puts);

}  // namespace hetstage::server
