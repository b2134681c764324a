#pragma once

#include "server/core/config.hpp"
#include "server/core/mailbox.hpp"
#include "wire/data_link.hpp"

namespace hetstage::pool {
class Segment;
}

namespace hetstage::server {

/// A server without its sockets: it passes each event to the parts that handle it, and then their
/// messages to each other, until all is quiet. For one thread.
class Node {
 public:
  Node(Config config, Runtime& runtime);
  ~Node();

  /// A client's request. Its session's first must be Hello. Throws Error if it reuses an open id.
  void receive(RequestKey key, const ClientId& client, wire::Request request);
  /// A session's socket has closed.
  void disconnect(SessionId session, const ClientId& client);
  /// Gives a new session, which never speaks, the lasting leases that another has now.
  void share_leases(SessionId from, SessionId to);
  /// The addresses of the arrays of a client's transfer over a data link. They stay valid until
  /// `end_transfer`. Throws Error unless the client has leased them.
  std::vector<std::byte*> begin_transfer(SessionId client, const wire::LeaseTransfer& transfer,
                                         SessionId link);
  void end_transfer(SessionId link);

  /// Queues what another server has forwarded. Throws Error if that is no message.
  void receive(std::string_view message);
  /// Handles all that is queued. The other methods do so themselves.
  void drain();

  void transferred(std::uint64_t id);
  void alarm(const Alarm& alarm);
  void file_moved(const FileMoved& notice);

  /// When this is readable, call `collect`.
  int workers_fd() const;
  void collect();

  /// The descriptor that goes with a Reroute. It stays open until the rank has left that route.
  int arena_fd(std::uint64_t route) const;
  const pool::Segment& segment(wire::SegmentId id) const;

 private:
  class Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace hetstage::server
