#pragma once

// Real servers' logic, in one thread, joined by queues in place of sockets.

#include <time.h>

#include <deque>
#include <functional>
#include <map>

#include "server/node.hpp"

namespace hetstage::simulation {

using server::NodeId;
using server::RequestKey;

/// What one server has done since it was last asked.
struct Load {
  std::int64_t messages = 0;  ///< Received, from clients and from other servers.
  double seconds = 0;         ///< Of CPU time.
};

class Network {
 public:
  using OnReply = std::function<void(RequestKey, const wire::Reply&)>;

  /// All keep and index blocks, and the first also does flow control, as in a real run.
  Network(NodeId stores, OnReply on_reply) : on_reply_(std::move(on_reply)) {
    server::Config config{.memory_bytes = 1 << 30};
    config.group = {.size = stores, .flow = 0, .stores = {}};
    config.group.hosts.resize(stores);
    for (NodeId node = 0; node < stores; ++node) config.group.stores.push_back(node);
    for (NodeId node = 0; node < stores; ++node) {
      config.group.self = node;
      config.group.nearest = {node};
      servers_.emplace_back(*this, config);
    }
  }

  void request(RequestKey key, const server::ClientId& client, wire::Request request) {
    servers_[key.gateway()].requests.push_back({key, &client, std::move(request)});
  }

  /// Gives each server a turn. Returns whether any had something to do.
  bool turn() {
    bool busy = false;
    for (Server& server : servers_) busy |= server.turn();
    return busy;
  }

  Load take_load(NodeId node) { return std::exchange(servers_[node].load, {}); }
  const server::Node& node(NodeId id) const { return servers_[id].node; }

 private:
  struct Server final : server::Runtime {
    struct Request {
      RequestKey key;
      const server::ClientId* client;
      wire::Request body;
    };

    Server(Network& network, const server::Config& config)
        : network(network), self(config.group.self), node(config, *this) {}

    void reply(RequestKey key, const wire::Reply& reply) override {
      replies.emplace_back(key, reply);
    }
    void forward(NodeId to, std::string_view message) override {
      std::string& link = outgoing[to];
      wire::encode(link, static_cast<std::uint32_t>(message.size()));
      link += message;
    }
    void transfer(const server::Transfer&) override {
      throw std::logic_error("blocks must be small");
    }
    void set_alarm(const server::Alarm&) override {}
    void stop() override {}

    /// As the event loop does: each request by itself, and what one server has sent in one piece.
    bool turn() {
      if (requests.empty() && incoming.empty()) return false;
      const double start = cpu_seconds();
      for (auto& [key, client, body] : requests) node.receive(key, *client, std::move(body));
      for (std::string_view batch : incoming) {
        for (; !batch.empty(); ++load.messages) {
          const auto size = wire::decode<std::uint32_t>(batch);
          node.receive(wire::take(batch, size));
        }
        node.drain();
      }
      load.seconds += cpu_seconds() - start;
      load.messages += std::ssize(requests);
      requests.clear();
      incoming.clear();
      for (auto& [to, batch] : std::exchange(outgoing, {})) {
        network.servers_[to].incoming.push_back(std::move(batch));
      }
      for (const auto& [key, reply] : replies) network.on_reply_(key, reply);
      replies.clear();
      return true;
    }

    Network& network;
    NodeId self;
    server::Node node;
    std::vector<Request> requests;
    std::vector<std::string> incoming;
    std::map<NodeId, std::string> outgoing;
    std::vector<std::pair<RequestKey, wire::Reply>> replies;
    Load load;
  };

  static double cpu_seconds() {
    timespec now{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
  }

  OnReply on_reply_;
  std::deque<Server> servers_;
};

}  // namespace hetstage::simulation
