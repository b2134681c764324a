#pragma once

#include "capi/arrays.hpp"
#include "capi/errors.hpp"

namespace hetstage::capi {

/// A writer's arguments as a request, for the subject's variable and step. Throws Failure.
wire::Put describe_put(Subject& subject, const Array& block, const hetstage_placement* where,
                       wire::WaitMode patience);

}  // namespace hetstage::capi
