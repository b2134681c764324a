#pragma once

// Whether a get or an `info` can be answered now, later or never.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Throws Error unless the rank holds the step. A step that it has released is gone for it even if
/// others still hold it; otherwise a program's success would depend on their timing.
void check_held(const Variable& variable, const Reader& reader, int rank, Step step);

/// Why no more blocks will come for the step that `read` waits for, if that is certain.
std::optional<wire::Failure> why_no_more_blocks(const FlowState& flow, const OpenRead& read);

/// Throws Error if the step, which has no blocks, will never have any.
void check_step_may_come(const FlowState& flow, const OpenRead& read);

wire::Failure timeout_of(const OpenRead& read);

/// Whether the step is written in `stage.step` blocks, and some rank has yet to close it. Throws
/// Error if that rank has failed.
bool awaits_closing(const Variable& variable, Step step, const StepState& state);

/// Whether the get must wait for an open put that could still change its region.
bool may_change(const FlowState& flow, const OpenRead& read, StepState& state,
                const Region& region);

}  // namespace hetstage::server
