#pragma once

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// The next step that `steps` can expect of one variable, and whether it is ready.
struct StepForecast {
  enum class Kind {
    ready,
    pending,
    idle_ranks,  ///< Ready, unless a rank that has put nothing yet puts an earlier step.
    hole,        ///< The step has closed, and its blocks do not cover it, or are lost.
    ended,
  };

  Kind kind = Kind::pending;
  Step step = 0;  ///< If not ready, the first that may come.
};

/// How one rank follows a variable.
struct FollowOptions {
  bool writing_over = false;  ///< Assume that the writers have ended.
  bool fixes_steps = false;   ///< A step is not ready while a put may still change it.
  bool minds_holes = true;    ///< Report steps with holes, instead of skipping them.
};

/// The first complete step from `from` on, provided that no earlier one can still come.
StepForecast first_complete(const Variable& variable, const Reader& reader, Step from,
                            FollowOptions options);

/// The first step from `from` on that the variable has, or that a writer may still put.
Step first_possible(const Variable& variable, const Reader& reader, Step from);

}  // namespace hetstage::server
