#pragma once

// Which step `steps` and `latest` give a rank.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// The task's Reader for the variable, created if the workflow declares none. Throws Error if the
/// workflow's `ranks` exclude this rank.
Reader& reader_of(FlowState& flow, Variable& variable, const ClientId& client);

/// For a variable with no declared writers: whether no task is left that could put it.
bool has_no_writer_left(const FlowState& flow, const OpenRead& read);

/// Whether all the variable's writers belong to the reader's own loop, and so cannot run until its
/// job ends.
bool is_between_iterations(const FlowState& flow, const OpenRead& read);

/// Throws Error if it has no names, or a bad step.
void check_next(const wire::NextStep& next);

/// Marks the rank as done with step `next.after`. Throws Error if its loop would miss steps.
void move_on(FlowState& flow, const std::vector<Variable*>& variables, const ClientId& client,
             const wire::NextStep& next);

/// The answer to `next`, if there is one yet. Otherwise it records in `read` what to wait for, or
/// reports a hole. Throws Error if a writer has failed and all its complete steps have been
/// offered.
std::optional<wire::StepOffer> offer_next(FlowState& flow, RequestKey key, OpenRead& read,
                                          const wire::NextStep& next);

/// For when `offer_next` has answered that there is no more of `read.variable`. A second pass over
/// the names is then refused.
void note_end_of_loop(FlowState& flow, const OpenRead& read, const wire::NextStep& next);
void warn_if_never_put(FlowState& flow, const OpenRead& read);

/// A quick test that the puts in `flow.progressed` cannot have given `offer_next` an answer. It
/// also updates which stream `read` waits for.
bool is_still_delayed(const FlowState& flow, OpenRead& read);

wire::StepOffer offer_latest(FlowState& flow, const std::vector<Variable*>& variables,
                             const ClientId& client);

void warn_of_pile_up(FlowState& flow, const Variable& variable, const Reader& reader);

}  // namespace hetstage::server
