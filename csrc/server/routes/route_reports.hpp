#pragma once

// What the status and the trace show of routes. They only read the shared memory, so no rank is
// held up.

#include "server/routes/local_route.hpp"
#include "server/routes/route.hpp"
#include "server/trace/tracers.hpp"

namespace hetstage::server {

std::vector<routing::VariableSummary> summarize(const LocalRoute& route);
/// Brings the figures of the route's variables up to date with its hosts' summaries.
void add_to_status(const Route& route, wire::Status& status);

/// Passes the calls since the last time on to the trace. Returns whether more may come.
bool trace_calls(LocalRoute& route, Tracers& tracers);

}  // namespace hetstage::server
