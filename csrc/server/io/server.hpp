#pragma once

#include <chrono>
#include <deque>

#include "server/io/mover_links.hpp"
#include "server/io/sessions.hpp"

namespace hetstage::server {

/// A server's sockets, which exist before it does so that the group can learn of them.
struct Listeners {
  /// With no `interface`, it is for its own host only. Throws Error or std::system_error.
  Listeners(const std::string& endpoint, const std::string& interface);

  Descriptor local;
  Descriptor tcp;
};

/// The event loop: moves messages between sockets and a Node, and sleeps otherwise.
class Server final : Runtime {
 public:
  /// `movers` are sockets that do not block. A lone server needs none.
  Server(const Config& config, const wire::Directory& directory, Listeners listeners,
         std::vector<Descriptor> movers);

  /// Serves until the service is stopped or fails, and returns the failure if it does.
  ///
  /// It is stopped when `stop_fd` becomes readable or hangs up. If that is -1, it is stopped when
  /// the session of its owner ends, or if `awaits_owner` and none has come after a minute.
  std::optional<std::string> run(int stop_fd, bool awaits_owner);

 private:
  using Clock = std::chrono::steady_clock;

  void reply(RequestKey key, const wire::Reply& reply) override { sessions_.reply(key, reply); }
  void forward(NodeId node, std::string_view message) override { links_.send(node, message); }
  void transfer(const Transfer& transfer) override {
    movers_.submit(transfer, node_.segment(transfer.segment));
  }
  void set_alarm(const Alarm& alarm) override;
  void stop() override;

  void turn();
  void handle(Poller::Key key, bool input);
  int timeout_ms() const;

  const Group group_;
  const bool is_persistent_;
  const Clock::duration tick_period_;
  Listeners listeners_;
  Poller poller_;
  MoverLinks movers_;
  PeerLinks links_;
  Node node_;
  Sessions sessions_;
  std::deque<std::pair<Clock::time_point, Alarm>> alarms_;
  Clock::time_point next_tick_;
  std::optional<wire::Failure> end_;
};

}  // namespace hetstage::server
