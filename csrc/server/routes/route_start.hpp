#pragma once

// A stream moves to its route in mid-flow: the steps that are in staging are copied into the logs,
// as if their ranks had put them there, and the cursors are set to where the readers are.

#include "server/routes/route.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// No request on the route's variables may be open. Returns false if they are in a state that logs
/// and cursors cannot express.
bool start_route(Route& route, const FlowState& flow, const BlockStore& store);

}  // namespace hetstage::server
