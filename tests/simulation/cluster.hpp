#pragma once

// Real servers' logic, with events in place of sockets, MPI, threads and timers.

#include <deque>

#include "base/descriptor.hpp"
#include "scenario.hpp"
#include "server/node.hpp"

namespace hetstage::simulation {

using server::NodeId;

class Cluster {
  struct Server;

 public:
  /// A client's socket. Messages keep their order on it, and on each link between two servers.
  struct Connection {
    std::function<void(wire::RequestId, const wire::Reply&)> on_reply;
    std::function<void()> on_loss;
    /// Those that replies have named. Whoever shares one keeps it from the next server's use.
    std::map<wire::SegmentId, std::shared_ptr<Descriptor>> segments;
    std::map<wire::RequestId, Descriptor> arenas;  ///< That come with replies.

    Server* server = nullptr;
    server::SessionId session = 0;
    server::ClientId client;
    bool is_open = true;
    Time last_request = 0;
    Time last_reply = 0;
  };

  /// `folder` is its own, for journals and segments.
  Cluster(World& world, const Scenario& scenario, std::filesystem::path folder);
  ~Cluster();

  /// Null while that server is down.
  Connection* connect(NodeId gateway, server::ClientId client);
  void send(Connection& connection, wire::RequestId id, wire::Request request);
  void close(Connection& connection);

  /// A file has been moved or replaced. The servers will see that in their next round.
  void notice_moves();

  /// How long a message or a job takes, this time.
  Time delay();
  /// Brings the next crash forward, if one is to come.
  void crash_now();
  void end_crashes() { crashes_left_ = 0; }
  bool has_crashed() const { return servers_.size() > std::size_t(service_.servers); }

  /// No message is on its way for longer.
  static constexpr Time longest_delay = 20 * millisecond;

 private:
  server::Config config_of(NodeId id) const;
  void start();
  /// Kills the servers one after another, and starts the next ones.
  void crash();
  void kill(Server& server);
  /// Has the server do something at that time, if it is still alive.
  void at(Time time, Server& server, std::function<void(server::Node&)> event);
  /// When the next message arrives on a link whose last does at `last`, which is updated.
  Time arrival(Time& last) { return last = std::max(last, world_.now() + delay()); }
  void match(Server& server, const server::Transfer& transfer);

  World& world_;
  const Service service_;
  const Mishaps mishaps_;
  const std::filesystem::path folder_;
  std::deque<Connection> connections_;
  std::vector<std::unique_ptr<Server>> servers_;  ///< Also those that have died.
  std::vector<Server*> current_;
  int crashes_left_;
  int events_to_crash_ = 0;
};

}  // namespace hetstage::simulation
