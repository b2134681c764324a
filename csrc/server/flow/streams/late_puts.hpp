#pragma once

// A late put writes elements that a reader has already been given. It succeeds if it changes
// nothing, as when every rank puts the same array. Otherwise it fails: the reader would never see
// it.

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// What a late put has to agree with.
struct LatePutCheck {
  ExpectedContents expected;
  /// The step whose blocks have yet to be digested for `expected.digest`, if any.
  StepState* undigested = nullptr;
};

/// None if the put is not late. Throws Error if its dtype or shape already shows a change, or if
/// nothing is left to compare it with.
std::optional<LatePutCheck> plan_late_put_check(Variable& variable, const wire::StepHeader& header,
                                                const Box& box);

}  // namespace hetstage::server
