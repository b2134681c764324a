#pragma once

// Puts into what a reader has already been given. Such a put succeeds if it changes nothing, as
// when every rank puts the same array, and fails otherwise, since the reader would never see it.

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// What a late put has to agree with.
struct LatePutCheck {
  ExpectedContents expected;
  /// The step whose blocks have yet to be digested for `expected.digest`, if any.
  StepState* undigested = nullptr;
};

/// None if the put touches nothing that readers have been given. Throws Error if it is plain
/// without its elements that it changes some, or if that cannot be checked.
std::optional<LatePutCheck> plan_late_put_check(Variable& variable, const wire::StepHeader& header,
                                                const Box& box);

}  // namespace hetstage::server
