#pragma once

// Whether a rank may put a step now.

#include "server/flow/steps/variable.hpp"
#include "server/flow/tasks/task_table.hpp"

namespace hetstage::server {

/// Returns false if the put repeats one that the rank made before its restart, and so does nothing.
/// Throws Error if the rank may not put the step, or if readers have gone on without it.
bool check_order(const Variable& variable, const Task& task, const AdmitPut& put);

}  // namespace hetstage::server
