#pragma once

// Flow control's ledger in its journal, and back. Open requests are not stored: their clients send
// them again. Nor is what readers hold that no workflow declares.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Writes what has changed. To be called before any answer that rests on it leaves the server.
void write_journal(FlowState& flow);

/// These note what `record` is to write of a stream: a version, a name, or that all of it has gone.
void note_changed(JournalChanges& changes, const FileStream& stream, FileId version);
void note_changed(JournalChanges& changes, const FileStream& stream, const std::string& name);
void note_erased(JournalChanges& changes, const FileStream& stream);

/// Fills an empty ledger. Its steps have yet to be counted.
void load_journal(FlowState& flow);

}  // namespace hetstage::server
