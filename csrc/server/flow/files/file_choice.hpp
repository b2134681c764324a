#pragma once

// Which version an open of a staged file gets, and when a create may begin.

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

struct FoundFile {
  FileStream* stream = nullptr;
  FileVersion* version = nullptr;
};

/// A version, a wait, or neither: then HDF5 is to open the path itself.
struct FileChoice {
  FileStream* stream = nullptr;  ///< The version's.
  FileVersion* version = nullptr;
  std::optional<FileWait> wait;
  /// The reader gets this version again, or the ordinary file, though a writer may yet replace it.
  bool is_guess = false;
};

/// By the id of its write, or of what is at its path.
FoundFile find_file(FlowState& flow, const std::string& run, wire::WriteId id);
/// The closed version that a disk would have at the call's path.
FoundFile file_at_path(FlowState& flow, const OpenFileCall& call, const std::string& name);
/// Whether a writer has failed to write the name, and its path has not changed since.
bool has_failed_write(const OpenFileCall& call, const std::string& name);

/// Which version the call is to read. Throws Error if there will be none.
FileChoice choose_file(FlowState& flow, const OpenFileCall& call, const std::string& name);

/// Throws Error if the file that is to be changed is no longer there. `old` is at its path.
void check_changeable(const OpenFileCall& call, const FileVersion* old);
/// Why the call may not begin the next version yet. Throws Error if it never may.
std::optional<FileWait> delay_writing(const FlowState& flow, const OpenFileCall& call,
                                      bool on_disk);

/// With `ready: end`, the wait for the end of the writer's job.
std::optional<FileWait> await_readiness(const FlowState& flow, const FileStream& stream,
                                        const std::string& name, const ClientId& client);

/// The wait for a version that is to come. None if the writers can close no more during the rank's
/// job. Throws Error if that is because one has failed.
std::optional<FileWait> await_writers(const FlowState& flow, FileStream& stream,
                                      const std::string& name, const ClientId& client);

}  // namespace hetstage::server
