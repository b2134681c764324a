#pragma once

#include <deque>

#include "server/flow/flow_state.hpp"

namespace hetstage::server {

class Route;
struct VariableHistory;

/// A task's name and a rank.
using RankKey = std::pair<std::string, int>;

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
  struct Put {
    RequestKey key;
    BlockId block = 0;
    wire::Put request;  ///< Without its data.
  };

  std::deque<Put> puts;  ///< Those of the steps that are still in staging.
  Step step = before_all_steps;
  wire::TransactionId transaction = 0;  ///< Of that step.
  std::int64_t step_puts = 0;
  std::int64_t step_bytes = 0;
  std::int64_t most_puts = 0;
  std::int64_t most_bytes = 0;
  bool varies = false;  ///< Its steps differ in size.
};

struct VariableHistory {
  Variable& variable;
  std::shared_ptr<VariableGroup> group;
  std::map<RankKey, WriterHistory> writers;
  wire::ElementType type;
  std::size_t ndim = 0;
  bool is_transactional = false;
  bool is_closed_by_name = false;
  Step newest_step = before_all_steps;
  Step stored_step = before_all_steps;  ///< The newest that a reader has wanted,
  Step stride = 0;                      ///< and how far that was from the one before.
  Step recorded_from = 0;               ///< `writers` has all puts from this step on.
  std::string followed_as;              ///< The names of the last `steps` that began with it.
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
  const RouteCall& classify(RequestKey key, const ClientId& client, const wire::Request& request);
  /// The request that has just been classified goes to the server's other parts. Returns its group,
  /// if that has now had one more steady step.
  VariableGroup* note(const ClientId& client, const wire::Request& request);

  void handle(const StorePut& message);
  void handle(const Cancel& cancel);

 private:
  /// Null unless a workflow declares that it writes the variable.
  VariableHistory* find(const std::string& name);
  void add_name(const std::string& name);
  void add_closed(const ClientId& client, const wire::EndStep& end);
  void join_groups();
  void set_transactional(VariableHistory& history, bool is_transactional);
  VariableGroup* note_put(VariableHistory& history, const ClientId& client, const wire::Put& put);

  FlowState& flow_;
  std::unordered_map<std::string, VariableHistory> variables_;
  RouteCall call_;
};

/// Whether the options of the variable and of its readers are those that a route can serve.
bool has_routable_options(const Variable& variable);

}  // namespace hetstage::server
