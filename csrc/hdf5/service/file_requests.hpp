#pragma once

// Calls to flow control, which chooses the version for each open, holds writers back and frees
// versions. They have a session of their own.

#include <filesystem>
#include <functional>
#include <memory>

#include "hdf5/service/settings.hpp"
#include "wire/files.hpp"

namespace hetstage::client {
class Session;
}

namespace hetstage::hdf5 {

using Verb = wire::FileCall::Verb;

/// A new outside session. In a workflow it is a proxy for the process' rank.
std::shared_ptr<client::Session> open_session();

/// A call about the file at this path, with what is there now.
wire::FileCall call_for(Verb verb, const StagedPath& name);
/// While it waits, `gives_up` is called a few times a second. Returns none if that has returned
/// true.
std::optional<wire::FileReply> send(wire::FileCall call,
                                    const std::function<bool()>& gives_up = {});

/// Tells a workflow's service that the program has renamed a file or a folder.
void report_rename(const std::filesystem::path& from, const std::filesystem::path& to);

/// The version stays open in the service until the last such token is destroyed.
std::shared_ptr<const void> keep_open(wire::WriteId write);

}  // namespace hetstage::hdf5
