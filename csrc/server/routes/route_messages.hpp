#pragma once

// What flow control's Router and each server's RouteHost tell each other. With one server they are
// the same messages, which then never leave it.
//
//   start   Router -RouteShare-> hosts -Built-> Router -Open, HandOver-> hosts
//   a step  writers' hosts -StepsSent-> readers' hosts
//           all hosts -MarksReported-> hub -MarksAgreed-> hosts
//   revoke  Router -Freeze-> hosts -Frozen-> Router -Tally-> hosts -Tallied->
//           Router -Replay-> hosts -Replayed-> Router -Close-> hosts

#include "server/core/mailbox.hpp"

namespace hetstage::server::routing {

// The start.

/// One rank's grant or subscription.
struct RankRole {
  ClientId client;
  wire::RouteRole plan;
  std::int64_t closed = 0;  ///< The offset of a writer's watermark,
  Step closed_step = -1;    ///< its value at the start, and the `stage.step` that was open.
  wire::TransactionId transaction = 0;
  Step transaction_step = 0;
  HETSTAGE_FIELDS(client, plan, closed, closed_step, transaction, transaction_step)
};

/// A put that was made through the server, and whose step is still in staging.
struct StagedPut {
  BlockId block = 0;
  Step step = 0;
  Dims shape;
  Box box;
  std::string attrs;
  HETSTAGE_FIELDS(block, step, shape, box, attrs)
};

struct LogStart {
  std::uint32_t role = 0;
  Step floor = 0;
  std::vector<StagedPut> puts;
  HETSTAGE_FIELDS(role, floor, puts)
};

struct CursorState {
  std::int64_t position = 0;
  Step released = 0;
  HETSTAGE_FIELDS(position, released)
};

struct CursorStart {
  std::uint32_t role = 0;
  std::int64_t offset = 0;
  CursorState state;
  HETSTAGE_FIELDS(role, offset, state)
};

/// What another server's readers need of one put of each step.
struct Cut {
  std::uint32_t log = 0;
  std::uint32_t put = 0;
  std::optional<Box> box;  ///< None for only its attrs.
  std::int64_t attrs_bytes = 0;
  HETSTAGE_FIELDS(log, put, box, attrs_bytes)
};

/// What one server sends another of each step of a variable. Both have this, each naming the other.
struct Feed {
  NodeId peer = 0;
  std::vector<std::uint32_t> queues;  ///< Those that have ranks on the receiving server.
  std::vector<Cut> cuts;
  HETSTAGE_FIELDS(peer, queues, cuts)
};

struct VariableShare {
  std::string followed_as;
  Step newest_complete = -1;
  std::vector<LogStart> logs;                    ///< As in the plan, but for a mirror.
  std::vector<std::vector<CursorStart>> queues;  ///< Of this server's ranks.
  std::vector<Feed> exports;
  std::vector<Feed> imports;
  HETSTAGE_FIELDS(followed_as, newest_complete, logs, queues, exports, imports)
};

/// For the server that takes the minimum of all servers' marks.
struct HubPlan {
  std::vector<NodeId> writers;  ///< The servers that have any.
  std::vector<NodeId> readers;
  std::vector<std::uint32_t> reporters;  ///< How many servers report each mark.
  HETSTAGE_FIELDS(writers, readers, reporters)
};

/// One server's share of a route: make this arena.
struct RouteShare {
  wire::RoutePlan plan;
  std::vector<RankRole> roles;
  std::vector<VariableShare> variables;  ///< All of the route's, as in the plan.
  std::optional<NodeId> hub;             ///< None if no other server has a share.
  std::optional<HubPlan> hub_plan;
  HETSTAGE_FIELDS(plan, roles, variables, hub, hub_plan)
};

struct Built {
  bool has_succeeded = false;
  HETSTAGE_FIELDS(has_succeeded)
};

/// All servers have their arenas.
struct Open {};

/// Answer this request with Reroute. Flow control has forgotten it.
struct HandOver {
  RequestKey key;
  std::optional<std::uint32_t> role;
  ClientId client;
  HETSTAGE_FIELDS(key, role, client)
};

// While it lasts.

/// A server's step for one of these, in this order: for each variable, the last that all its
/// writers have put; and for each queue, the last that all its ranks have released, and have taken.
struct Mark {
  std::uint32_t index = 0;
  Step from = -1;
  Step to = -1;
  HETSTAGE_FIELDS(index, from, to)
};

struct MarksReported {
  std::vector<Mark> marks;
  HETSTAGE_FIELDS(marks)
};

struct MarksAgreed {
  std::vector<Mark> marks;
  HETSTAGE_FIELDS(marks)
};

/// For each step: its variable's index, and if it is due there, each cut's order, attrs and
/// elements.
struct StepsSent {
  std::string bytes;
  HETSTAGE_FIELDS(bytes)
};

struct LastingWait {
  RequestKey key;
  std::string task;
  int rank = 0;
  std::uint32_t variable = 0;
  std::optional<Step> step;
  std::optional<std::uint32_t> queue;
  HETSTAGE_FIELDS(key, task, rank, variable, step, queue)
};

/// One wait for each task and each thing that it waits for. They replace the server's earlier ones.
struct WaitsChanged {
  std::vector<LastingWait> waits;
  HETSTAGE_FIELDS(waits)
};

struct CountedStep {
  Step step = 0;
  std::int64_t steps_before = 0;
  Dims shape;
  HETSTAGE_FIELDS(step, steps_before, shape)
};

struct VariableSummary {
  std::vector<Step> reached;  ///< For each queue.
  Step released = 0;
  Step sealed = 0;  ///< The last step to which the server's writers can add nothing.
  std::int64_t bytes = 0;
  std::vector<CountedStep> steps;  ///< Of its first log, from the last that has been released.
  HETSTAGE_FIELDS(reached, released, sealed, bytes, steps)
};

/// For a status. It goes ahead of the BarrierAck.
struct Summary {
  std::vector<VariableSummary> variables;
  std::vector<LastingWait> waits;
  HETSTAGE_FIELDS(variables, waits)
};

/// The server needs the memory, or has found a log damaged.
struct RevocationWanted {};

// The revocation.

struct Freeze {};

struct FrozenVariable {
  Step newest = -1;
  std::vector<Step> floors;
  std::vector<std::vector<CursorState>> queues;
  HETSTAGE_FIELDS(newest, floors, queues)
};

struct Frozen {
  std::vector<FrozenVariable> variables;
  HETSTAGE_FIELDS(variables)
};

/// For each variable, the last step that is not to be replayed.
struct Tally {
  std::vector<Step> skipped_to;
  HETSTAGE_FIELDS(skipped_to)
};

struct Skipped {
  std::int64_t bytes = 0;
  bool has_unknown_steps = false;  ///< To flow control.
  std::int64_t steps = 0;          ///< Of the server's first log, as is its newest entry.
  std::optional<CountedStep> newest;
  HETSTAGE_FIELDS(bytes, has_unknown_steps, steps, newest)
};

struct Tallied {
  std::vector<Skipped> variables;
  std::int64_t steps = 0;  ///< That have been put through the route, in its busiest log.
  HETSTAGE_FIELDS(variables, steps)
};

struct Replay {};

/// A put that has returned, and has now been refused or found damaged.
struct Loss {
  std::uint32_t role = 0;
  Step step = 0;
  wire::Failure failure;
  HETSTAGE_FIELDS(role, step, failure)
};

struct Replayed {
  std::vector<Loss> losses;
  HETSTAGE_FIELDS(losses)
};

/// The route has been revoked, or has not started after all.
struct Close {};

using RouterMessage =
    std::variant<Built, WaitsChanged, Summary, RevocationWanted, Frozen, Tallied, Replayed>;
using HostMessage = std::variant<RouteShare, Open, HandOver, MarksReported, MarksAgreed, StepsSent,
                                 Freeze, Tally, Replay, Close>;

void tell_router(Mailbox& mail, std::uint64_t route, const RouterMessage& message);
void tell_host(Mailbox& mail, NodeId node, std::uint64_t route, const HostMessage& message);

}  // namespace hetstage::server::routing
