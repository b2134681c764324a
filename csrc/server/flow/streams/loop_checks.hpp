#pragma once

// A loop over `steps` gets every step that is due to it, or an error. These checks throw Error if
// the reader's own task has released steps that the loop would then silently miss.

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// Call for each of the request's names, before the rank moves on. Records the loop's position.
void check_loop(const Variable& variable, Reader& reader, const ClientId& client,
                const wire::NextStep& next);

/// For a task that does not declare the variable in `reads`, so that no step is kept for it.
void check_nothing_freed(const Variable& variable, const Reader& reader, Step after);

}  // namespace hetstage::server
