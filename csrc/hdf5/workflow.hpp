#pragma once

// In a workflow the service decides which version an open gets, holds writers back, frees versions
// and has their placeholders made. These are the connector's words with it.

#include <memory>

#include "hdf5/settings.hpp"
#include "wire/files.hpp"

namespace hetstage::hdf5 {

using Verb = wire::FileOrder::Verb;

/// Whether the workflow, and not `hetstage exec`, has turned the connector on.
bool in_workflow();

/// With this group, the trace counts a session's transfers as the rank's.
std::string group_for_task();

/// For the verbs that name a path. Waits for as long as there is hope.
wire::FileGrant ask_for(Verb verb, const Name& name, bool exclusive = false);
/// For those that name a version.
void report(Verb verb, const wire::StepName& version, std::vector<wire::StepName> parts = {});

/// A version that has been granted is open until the last of these has gone.
std::shared_ptr<const void> keep_open(const wire::StepName& version);

}  // namespace hetstage::hdf5
