#pragma once

// Sockets between hosts. Anyone can reach them, so whoever connects must show the service's token.

#include <string>

#include "base/descriptor.hpp"

namespace hetstage::wire {

/// Listens on a port of the system's choice, without blocking. Throws Error or std::system_error.
Descriptor listen_on_tcp(const std::string& host);
int port_of(const Descriptor& socket);

/// Begins to connect, without blocking; none if that fails at once. The socket is writable when it
/// has succeeded or failed. Throws Error if the host's name is unknown.
Descriptor dial(const std::string& host, int port);
/// The same, to the other end of a connection.
Descriptor dial_again(int socket);

/// Sends small messages at once.
void set_no_delay(const Descriptor& socket);

/// Has the kernel close the connection when the other host has not answered for about so long. A
/// process that is only stopped is not given up, as its kernel answers for it.
void set_keep_alive(int socket, double seconds);

}  // namespace hetstage::wire
