#pragma once

#include <list>

#include "server/flow/flow_state.hpp"
#include "server/routes/route_messages.hpp"

namespace hetstage::server {

struct Route;
struct VariableHistory;

/// A task's name and a rank.
using RankKey = std::pair<std::string, int>;

struct RankHash {
  std::size_t operator()(const RankKey& rank) const {
    return std::hash<std::string>()(rank.first) + rank.second;
  }
};
template <class Value>
using ByRankKey = std::unordered_map<RankKey, Value, RankHash>;

/// Variables that are named in one `steps`, or closed by one `stage.step`. They share a route.
struct VariableGroup {
  std::vector<VariableHistory*> variables;
  Step newest_step = before_all_steps;
  std::int64_t steady_steps = 0;  ///< Since the last call that no route could have taken.
  std::int64_t backoff = 1;       ///< Grows each time that a route has not paid.
  Route* route = nullptr;
};

/// How one rank has been putting one variable.
struct WriterHistory {
  std::list<routing::StagedPut> puts;  ///< Those of the steps that are still in staging.
  Step step = before_all_steps;
  wire::TransactionId transaction = 0;  ///< Of that step.
  Step stored_step = before_all_steps;  ///< The newest that a reader has wanted, and its puts.
  std::vector<Box> step_boxes;
  std::int64_t step_bytes = 0;
  std::vector<Box> boxes;  ///< Of the one before.
  std::int64_t most_attrs_bytes = 0;
  std::int64_t most_puts = 0;
  std::int64_t most_bytes = 0;
  bool varies = false;  ///< Its steps differ in size.
};

/// What one rank has been asking for, on a service with several servers. Its calls are dated by the
/// variable's `step_count`.
struct ReaderHistory {
  struct Get {
    Selection selection;
    std::int64_t last_call = 0;
  };

  std::vector<Get> gets;
  std::int64_t last_call = 0;
  std::optional<std::int64_t> forgotten;  ///< The last call that `gets` has had no room for.
  std::optional<std::int64_t> described;
};

struct VariableHistory {
  Variable& variable;
  std::shared_ptr<VariableGroup> group;
  ByRankKey<WriterHistory> writers;
  ByRankKey<ReaderHistory> readers;
  wire::ElementType type;
  std::size_t ndim = 0;
  bool is_transactional = false;
  bool is_closed_by_name = false;
  Step newest_step = before_all_steps;
  Step stored_step = before_all_steps;  ///< The newest that a reader has wanted,
  Step stride = 0;                      ///< and how far that was from the one before.
  Dims shape;
  Step regular_from = 0;  ///< Stride, shape and boxes have not changed since this step.
  std::int64_t step_count = 0;
  Step recorded_from = 0;   ///< `writers` has all puts from this step on.
  std::string followed_as;  ///< The names of the last `steps` that began with it.
  bool is_followed_with_others = false;
  bool is_routed = false;
  Step closed_step = before_all_steps;
  std::int64_t idle_steps = 0;       ///< That `stage.step` blocks have closed since its last put.
  std::int64_t most_idle_steps = 0;  ///< Between two puts.

  /// Whether it is only closed these days, as a mesh that was put once. It then stays with the
  /// server while its group has a route, and is closed when that is revoked.
  bool is_dormant() const {
    return is_transactional && !is_closed_by_name && !is_followed_with_others &&
           idle_steps >= 8 + 4 * most_idle_steps;
  }
  void forget_puts();
};

/// A request, as far as routes are concerned.
struct RouteCall {
  std::vector<VariableHistory*> variables;  ///< The declared ones among those that it names.
  bool writes = false;
  bool is_steady = false;  ///< A route could take it.
};

/// Watches the calls on a workflow's variables for steady streams, and remembers what a route needs
/// to take one over.
class CallHistory {
 public:
  explicit CallHistory(FlowState& flow) : flow_(flow) {}

  /// The result lasts until the next call.
  const RouteCall& classify(const AdmitPut& put);
  const RouteCall& classify(const LocateGet& request);
  const RouteCall& classify(const FlowRequest& forwarded);
  /// The request that has just been classified goes on to flow control. Returns its group, if that
  /// has now had one more steady step.
  VariableGroup* note(const AdmitPut& put);
  VariableGroup* note(const LocateGet& request);
  VariableGroup* note(const FlowRequest& forwarded);
  /// Before flow control hears of it.
  void note_stored(const PutIndexed& message);

  /// The server that the rank has last connected to.
  std::optional<NodeId> gateway_of(const RankKey& rank) const;

 private:
  /// Null unless a workflow declares that it writes the variable.
  VariableHistory* find(const std::string& name);
  void begin_call(RequestKey key, const ClientId& client, bool is_steady, bool writes);
  void add_name(const std::string& name);
  void add_closed(const ClientId& client, const wire::EndStep& end);
  /// Returns false unless the call is a steady one on a workflow's variables.
  bool note_call();
  ReaderHistory& note_reader(const ClientId& client);
  void join_groups();
  void set_transactional(VariableHistory& history, bool is_transactional);

  FlowState& flow_;
  std::unordered_map<std::string, VariableHistory> variables_;
  ByRankKey<NodeId> gateways_;
  RouteCall call_;
};

/// Whether the options of the variable and of its readers are those that a route can serve.
bool has_routable_options(const Variable& variable);

}  // namespace hetstage::server
