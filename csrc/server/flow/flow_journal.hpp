#pragma once

// Writes FlowState to its journal, and loads it back. Open requests are not stored, as their
// clients send them again. Nor are readers that no workflow declares.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

/// Writes what has changed. Call before any answer that depends on it leaves the server.
void write_journal(FlowState& flow);

/// These mark for `write_journal` a version, a name, or the removal of a whole stream of files.
void note_changed(JournalChanges& changes, const FileStream& stream, FileId version);
void note_changed(JournalChanges& changes, const FileStream& stream, const std::string& name);
void note_erased(JournalChanges& changes, const FileStream& stream);

/// Fills an empty FlowState. FlowRecovery then recounts the steps' blocks.
void load_journal(FlowState& flow);

}  // namespace hetstage::server
