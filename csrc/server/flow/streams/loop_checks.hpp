#pragma once

// A loop over `steps` gets every step that it is due, or an error. These throw Error if it would be
// shorter because of what its own task has done.

#include "server/flow/steps/variable.hpp"

namespace hetstage::server {

/// For each of the request's names, before the rank moves on. Notes that it does.
void check_loop(const Variable& variable, Reader& reader, const ClientId& client,
                const wire::NextStep& next);

/// For a task that reads the variable without declaring it, and so holds nothing back.
void check_nothing_freed(const Variable& variable, const Reader& reader, Step after);

}  // namespace hetstage::server
