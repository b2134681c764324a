#pragma once

#include <list>
#include <utility>

#include "server/core/messages.hpp"

namespace hetstage::server {

/// What a server's logic needs from outside. Server implements it, and so does the simulation.
class Runtime {
 public:
  virtual void reply(RequestKey key, const wire::Reply& reply) = 0;
  /// The other server is to pass these bytes to Node::receive.
  virtual void forward(NodeId node, std::string_view message) = 0;
  /// Calls Node::transferred when it is done.
  virtual void transfer(const Transfer& transfer) = 0;
  /// Calls Node::alarm in about a second.
  virtual void set_alarm(const Alarm& alarm) = 0;
  /// Ends the whole service in good order.
  virtual void stop() = 0;

 protected:
  ~Runtime() = default;
};

/// Takes messages to the parts of this server and of others, in the order in which they are sent.
class Mailbox {
 public:
  Mailbox(Group group, Runtime& runtime) : group(std::move(group)), runtime(runtime) {}

  const Group group;
  Runtime& runtime;

  template <class Body>
  void send(NodeId node, Body&& body) {
    if (spare_.empty()) spare_.emplace_back();
    spare_.front().emplace<std::remove_cvref_t<Body>>(std::forward<Body>(body));
    if (node != group.self) return forward(node, spare_.front());
    queue_.splice(queue_.end(), spare_, spare_.begin());
  }
  template <class Body>
  void post(Body&& body) {
    send(group.self, std::forward<Body>(body));
  }
  template <class Body>
  void to_flow(Body&& body) {
    send(group.flow, std::forward<Body>(body));
  }
  template <class Body>
  void to_gateway(Body&& body) {
    send(body.key.gateway(), std::forward<Body>(body));
  }
  template <class Body>
  void to_all(const Body& body) {
    for (NodeId node = 0; node < group.size; ++node) send(node, body);
  }

  void answer(RequestKey key, wire::Reply reply);
  void fail(RequestKey key, ErrorCode code, std::string message);

  /// Runs `work`, and fails the request if that throws. Returns whether all went well.
  template <class Work>
  bool attempt(RequestKey key, const Work& work) {
    try {
      work();
      return true;
    } catch (...) {
      fail_with_current_exception(key);
      return false;
    }
  }

  /// Queues a message from another server. Throws Error if the bytes are none.
  void receive(std::string_view bytes);

  bool empty() const { return queue_.empty(); }
  Message& front() { return queue_.front(); }
  void pop() {
    recycles ? spare_.splice(spare_.begin(), queue_, queue_.begin()) : queue_.pop_front();
  }
  void move_front_to(std::list<Message>& other) {
    other.splice(other.end(), queue_, queue_.begin());
  }
  void drop_spares() { spare_.clear(); }

 private:
  void forward(NodeId node, const Message& message);
  void fail_with_current_exception(RequestKey key);

  std::list<Message> queue_;
  std::list<Message> spare_;  ///< Messages are large, so their nodes are reused.
  std::string encoded_;
};

}  // namespace hetstage::server
