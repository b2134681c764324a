#pragma once

// What a route across servers needs besides logs and cursors. Nobody there sees all logs, so every
// step must be like the last few: then each server knows which steps there are, that their blocks
// tile the array, and which parts of them another server's readers need.

#include "server/routes/route.hpp"

namespace hetstage::server {

/// Adds patterns, feeds, mirrors, the servers' own cursors and the hub. Returns false if the stream
/// is too irregular, or its blocks are better left to the movers.
bool add_feeds(RouteLayout& layout, std::int64_t steady_steps, const Config& config);

}  // namespace hetstage::server
