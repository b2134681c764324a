#pragma once

// A stream moves to its route in mid-flow: the logs begin with the steps that are in staging, and
// the cursors where the readers are.

#include "server/routes/route.hpp"

namespace hetstage::server {

/// Adds all that to the hosts' shares. No request on the route's variables may be open. Returns
/// false if they are in a state that logs and cursors cannot express.
bool describe_start(Route& route, const FlowState& flow);

}  // namespace hetstage::server
