#pragma once

// What puts, gets and descriptions must do about local blocks and lists of blocks.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Where a put into this step is stored: local blocks follow the earlier ones along axis 0. Throws
/// Error if the step has the other kind of block, or if the rank has put its local blocks already.
Box stored_box(const StepState& state, const AdmitPut& put, std::uint32_t writer);

/// The array that a get indexes, and the stored elements that it picks.
struct Located {
  Dims shape;
  Region region;
};

/// For a get of one block, or of joined local blocks, from a complete step. Throws what `resolve`
/// does, or Error.
Located locate(const wire::Get& get, const StepState& state);

/// The list of a complete step, but for the puts that the index has to add. It has no puts if the
/// client knows its revision.
wire::PutList begin_put_list(const FlowState& flow, const OpenRead& read, StepState& state,
                             std::uint64_t known_revision);

/// Sets the shape, boxes and hosts of a step of local blocks. Throws Error if they cannot be
/// joined.
void describe_joined(wire::Description& description, const StepState& state, const Group& group);

}  // namespace hetstage::server
