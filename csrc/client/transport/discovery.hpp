#pragma once

#include "client/transport/connection.hpp"

namespace hetstage::client {

/// How a client is to find its server.
struct ConnectOptions {
  std::string address;
  std::string directory;  ///< The text of the folder's address file, if another rank has read it.
  bool tcp = false;       ///< Even to a server on this host.
  bool brief = false;     ///< It fails with a persistent service, and does not wait for the next.
};

/// Connects to the nearest server, and gives `hello` the token for it, and its run.
///
/// An endpoint is tried once. A folder is tried until the deadline, as its service may be about to
/// start, or to replace one that has died. Throws Error.
std::shared_ptr<Connection> connect_to_service(const ConnectOptions& options, wire::Hello& hello,
                                               const Wait& wait);

}  // namespace hetstage::client
