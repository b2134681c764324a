#pragma once

#include <list>

#include "route_client.hpp"

namespace hetstage::simulation {

/// Speaks the protocol as the client library does. When a persistent service is replaced, it
/// connects again and repeats the requests that have no last answer, in their order.
class Client {
 public:
  struct Result {
    wire::Reply reply;
    bool resent = false;
    bool routed = false;
  };
  using Done = std::function<void(const Result&)>;
  /// Is given a delivery's elements in C order, which may be long after that has come.
  using Read = std::function<void(std::vector<Value>)>;
  using Timeout = std::optional<Time>;

  Client(World& world, Cluster& cluster, NodeId gateway, wire::Hello hello)
      : world_(world),
        cluster_(cluster),
        gateway_(gateway),
        hello_(std::move(hello)),
        routes_(
            world, cluster, [this](wire::RouteWait wait) { return report(wait); },
            [this](wire::RouteSignal signal) { send(0, signal); }) {}

  void open(std::function<void()> done);
  /// Takes back the loans, ends the views, and leaves. `done` is told whether the service has
  /// heard.
  void close(std::string failure, std::function<void(bool)> done);
  /// Nothing is called any more.
  void kill();
  /// Unless it is killed first.
  void after(Time delay, std::function<void()> event);

  void ask(wire::Request request, Timeout timeout, Done done);
  void put(wire::Put put, std::string data, Put::Way way, Timeout timeout, Done done);
  /// The program does nothing but wait for its oldest put.
  void await_put();
  void get(wire::Get get, Timeout timeout, Done done, Read read);

 private:
  struct Pending {
    wire::Request request;
    Timeout timeout;
    Done done;
    std::string data;  ///< For the place that it is given.
    bool abandons = false;
    wire::RequestId id = 0;  ///< On this connection; 0 until it is sent.
    bool was_sent = false;
    bool resent = false;
    bool is_placed = false;
    std::optional<Time> deadline;  ///< On a route.
  };

  void connect();
  void lose();
  wire::RequestId enter(Pending pending);
  /// On its route if it has one, and otherwise to the server.
  void make(Pending& pending);
  void complete(Pending& pending, const wire::Reply& reply);
  std::function<void()> report(const wire::RouteWait& wait);
  void send(Pending& pending);
  void send(wire::RequestId id, wire::Request request);
  Pending* find(wire::RequestId id);
  void hear(wire::RequestId id, const wire::Reply& reply);
  void fill(Pending& pending, const wire::Place& place);
  void lend(wire::Put put, std::string data, Timeout timeout, Done done);
  void leave_if_free();
  /// For a program's work on a reservation or a view.
  Time leisure();

  World& world_;
  Cluster& cluster_;
  const NodeId gateway_;
  const wire::Hello hello_;
  RouteClient routes_;
  Cluster::Connection* connection_ = nullptr;
  bool is_greeted_ = false;
  bool is_alive_ = true;
  bool takes_loans_ = false;
  wire::RequestId last_id_ = 0;   ///< Goes on across connections, so that no id comes twice.
  wire::RequestId answered_ = 0;  ///< The request whose `done` is running.
  std::list<Pending> pending_;
  int leases_ = 0;
  std::function<void()> on_open_;
  std::function<void()> leave_;         ///< Once it is to close.
  std::function<void(bool)> on_close_;  ///< Once it has said Goodbye.
};

}  // namespace hetstage::simulation
