#pragma once

// The names that servers give to things.

#include <compare>
#include <memory>

#include "base/text.hpp"
#include "wire/messages.hpp"

namespace hetstage::server {

/// The number of a server in its group.
using NodeId = std::uint32_t;

/// Has the server's number in its high bits.
using SessionId = std::uint64_t;

/// Counts up in the order in which puts reach flow control. Where blocks overlap, the higher id
/// wins.
using BlockId = std::uint64_t;

/// Names one step of one variable. A step that is deleted and put again gets another.
using StepId = std::uint64_t;

inline constexpr int session_bits = 40;

/// The session under which a server makes requests of its own. Its clients' sessions follow.
inline SessionId own_session(NodeId node) { return SessionId{node} << session_bits; }

/// More internal sessions, from the top of its range.
inline SessionId digest_session(NodeId node) { return own_session(node + 1) - 1; }
inline SessionId transaction_session(NodeId node) { return own_session(node + 1) - 2; }
inline SessionId download_session(NodeId node) { return own_session(node + 1) - 3; }

inline constexpr wire::RequestId first_replay_request = wire::RequestId{1} << 63;

/// Names one request.
struct RequestKey {
  SessionId session = 0;
  wire::RequestId request = 0;
  HETSTAGE_FIELDS(session, request)

  /// The server that the client is connected to.
  NodeId gateway() const { return session >> session_bits; }

  /// Whether the server makes it for the client, from the log of a route that it revokes.
  bool is_replay() const { return request >= first_replay_request; }

  auto operator<=>(const RequestKey&) const = default;
};

/// The name of a run's task or variable on a persistent service, "RUN:NAME", and back.
inline std::string qualified(const std::string& run, const std::string& name) {
  return run.empty() ? name : run + ":" + name;
}
inline std::string unqualified(const std::string& run, const std::string& name) {
  return !run.empty() && name.starts_with(run + ":") ? name.substr(run.size() + 1) : name;
}

/// The task and rank that a session belongs to.
struct ClientId {
  std::string task;  ///< As "RUN:TASK" on a persistent service.
  int rank = 0;
  int ranks = 1;
  bool outside = false;  ///< It is no rank of a workflow's task.
  int pid = 0;
  HETSTAGE_FIELDS(task, rank, ranks, outside, pid)
  /// Hello::proxy_for, which is known only on the client's gateway.
  std::shared_ptr<const wire::TaskRank> proxy_for;
};

inline ClientId client_id_of(const wire::Hello& hello) {
  // No task's name has a space.
  const auto outsider = hello.group.empty() ? text("client ", hello.self) : "group " + hello.group;
  const bool outside = hello.task.empty();
  return {outside ? outsider : qualified(hello.run, hello.task),
          hello.rank,
          hello.ranks,
          outside,
          hello.pid,
          hello.proxy_for ? std::make_shared<wire::TaskRank>(*hello.proxy_for) : nullptr};
}

inline std::string describe(const ClientId& client) {
  if (client.outside) return text("process ", client.pid);
  return text("task ", in_quotes(client.task), " rank ", client.rank);
}

/// A block, and where to find it.
struct BlockRef {
  BlockId id = 0;
  NodeId home = 0;
  Box box;
  Dims order;
  std::uint32_t writer = 0;  ///< With `rank`, who put it. Only the index's answers have these.
  int rank = 0;
  HETSTAGE_FIELDS(id, home, box, order, writer, rank)
};

/// How elements lie in memory: the order of the axes, and whether fields are stored apart.
struct Arrangement {
  Dims order;
  std::vector<wire::FieldSpan> fields;  ///< Each in an array of its own; none for whole elements.
  HETSTAGE_FIELDS(order, fields)
};

/// The servers of a service, as one of them sees them.
struct Group {
  NodeId self = 0;
  NodeId size = 1;
  NodeId flow = 0;                 ///< The one that does flow control.
  std::vector<NodeId> stores{0};   ///< Those that keep blocks and index them. The others relay.
  std::vector<NodeId> nearest{0};  ///< The stores that this server's clients put to.
  std::vector<std::string> hosts;

  NodeId store_for(const ClientId& client) const {
    return nearest[(self + client.rank) % nearest.size()];
  }
};

}  // namespace hetstage::server
