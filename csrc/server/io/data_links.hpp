#pragma once

#include <map>

#include "server/core/workers.hpp"
#include "server/io/poller.hpp"
#include "server/node.hpp"

namespace hetstage::server {

/// The data links of TCP clients (see wire/data_link.hpp). The loop checks each transfer against
/// its lease, and a worker moves the bytes between the socket and the pool.
class DataLinks {
 public:
  DataLinks(Poller& poller, Node& node);
  ~DataLinks();

  /// Takes over a connection that is in the poller. `id` is a session's that has no other use.
  void adopt(SessionId id, SessionId client, wire::Channel channel);
  /// The link's socket is readable.
  void poll(std::uint32_t number);
  /// Takes back the links whose transfers have ended.
  void collect() { workers_.collect(); }
  void close_all_of(SessionId client);

  std::size_t size() const { return links_.size(); }

 private:
  struct Link {
    SessionId id = 0;
    SessionId client = 0;
    wire::Channel channel;
    /// While there is one, a worker has the socket, and the poller has not.
    std::optional<wire::LeaseTransfer> transfer;
    std::mutex mutex;  ///< The worker holds it while it uses the pool.
    bool is_closed = false;
  };

  void start(const std::shared_ptr<Link>& link, wire::LeaseTransfer transfer);
  /// Its transfer touches no more memory once this returns.
  void close(Link& link);
  template <class Condition>
  void close_if(const Condition& condition);

  Poller& poller_;
  Node& node_;
  std::map<std::uint32_t, std::shared_ptr<Link>> links_;
  /// One for each transfer, so that a client which stalls holds up no other.
  Workers workers_{std::numeric_limits<int>::max(), {}};
};

}  // namespace hetstage::server
