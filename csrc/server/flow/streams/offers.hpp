#pragma once

// Which step `steps` and `latest` give a rank.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// The task's record as a reader of the variable, made if the workflow has none. Throws Error if
/// the workflow says that this rank does not read it.
Reader& reader_of(FlowState& flow, Variable& variable, const ClientId& client);

/// Whether nobody is left who could put the variable that `read` waits for, although that variable
/// has no declared writers to say so.
bool has_no_writer_left(const FlowState& flow, const OpenRead& read);

/// Whether all writers of the variable are of the reader's own loop, so that no more can come
/// during its job.
bool is_between_iterations(const FlowState& flow, const OpenRead& read);

/// The rank is done with the step that it asks to go on from. Throws Error if its loop has lost
/// any.
void move_on(FlowState& flow, const std::vector<Variable*>& variables, const ClientId& client,
             const wire::NextStep& next);

/// The answer to `next`, if there is one yet; otherwise notes in `read` what it waits for, or asks
/// the index to fail it for a hole. Throws Error if a writer has failed and all that it completed
/// has been offered.
std::optional<wire::StepOffer> offer_next(FlowState& flow, RequestKey key, OpenRead& read,
                                          const wire::NextStep& next);

/// Whether it is plain, with no look at all its streams, that `offer_next` would still have no
/// answer after the puts that have stirred the ledger. It then notes in `read` which of several
/// streams is in the way.
bool is_still_delayed(const FlowState& flow, OpenRead& read);

wire::StepOffer offer_latest(FlowState& flow, const std::vector<Variable*>& variables,
                             const ClientId& client);

void warn_of_pile_up(FlowState& flow, const Variable& variable, const Reader& reader);

}  // namespace hetstage::server
