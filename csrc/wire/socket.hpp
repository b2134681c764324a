#pragma once

// Sockets on one host. An *endpoint* is "@" and a name in Linux's abstract namespace: it leaves
// nothing behind and has no path that could be too long. It has no permissions either, so both
// ends check that the other belongs to the same user.

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/descriptor.hpp"

namespace hetstage::wire {

/// Listens, without blocking.
Descriptor listen_on(const std::string& endpoint);

/// A blocking socket; none if nobody listens there. Throws Error if another user does.
Descriptor connect_to(const std::string& endpoint);

/// The process at the other end, if it belongs to this user.
std::optional<pid_t> trusted_peer(const Descriptor& socket);

}  // namespace hetstage::wire
