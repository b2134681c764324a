#pragma once

// Which steps `arrivals` gives a rank.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Finds or begins the request's loop, and moves on in the streams that its last reply had. Null if
/// the loop has been forgotten.
ArrivalLoops::Pointer move_on(FlowState& flow, const From<wire::NextArrivals>& request);

/// Up to `most` steps of as many streams, or none at the end. Like `offer_next`, it otherwise
/// records in `read` what to wait for, or reports a hole. It throws for a failed writer only when
/// no stream has a step.
std::optional<wire::Arrivals> offer_arrivals(FlowState& flow, RequestKey key, OpenRead& read,
                                             const wire::NextArrivals& request);

}  // namespace hetstage::server
