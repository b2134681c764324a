#pragma once

// Which step `steps` and `latest` give a rank.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// The task's record as a reader of the variable, made if the workflow has none. Throws Error if
/// the workflow says that this rank does not read it.
Reader& reader_of(Ledger& ledger, Variable& variable, const Who& who);

/// Whether nobody is left who could put the variable that `read` waits for, although that variable
/// has no declared writers to say so.
bool is_deserted(const Ledger& ledger, const OpenRead& read);

/// Whether all writers of the variable are of the reader's own loop, so that no more can come
/// during its job.
bool is_between_turns(const Ledger& ledger, const OpenRead& read);

/// The rank is done with the step that it asks to go on from. Throws Error if its loop has lost
/// any.
void move_on(Ledger& ledger, const std::vector<Variable*>& variables, const Who& who,
             const wire::Next& next);

/// The answer to `next`, if there is one yet; otherwise notes in `read` what it waits for, or asks
/// the index to fail it for a hole. Throws Error if a writer has failed and all that it completed
/// has been offered.
std::optional<wire::Offer> offer_next(Ledger& ledger, Ticket ticket, OpenRead& read,
                                      const wire::Next& next);

/// Whether it is plain, with no look at all its streams, that `offer_next` would still have no
/// answer after the puts that have stirred the ledger. It then notes in `read` which of several
/// streams is in the way.
bool is_still_delayed(const Ledger& ledger, OpenRead& read);

wire::Offer offer_latest(Ledger& ledger, const std::vector<Variable*>& variables, const Who& who);

void warn_of_pile_up(Ledger& ledger, const Variable& variable, const Reader& reader);

}  // namespace hetstage::server
