#include "server/routes/route_layout.hpp"

#include <numeric>

#include "route/call_log.hpp"
#include "server/routes/route_feeds.hpp"

namespace hetstage::server {
namespace {

constexpr std::int64_t min_steady_steps = 4;
/// Setting up so much memory, and giving it back, costs about as much as a put and a get save.
constexpr std::int64_t arena_bytes_per_put = 128 << 10;
constexpr std::int64_t max_slots = 1 << 16;
constexpr std::int64_t arena_page_bytes = 64 << 10;  // The largest that Linux has.

auto live_readers(const Variable& variable) {
  return variable.readers | std::views::values |
         std::views::filter([](const Reader& reader) { return !reader.ended(); });
}

/// Enough for the steps that each reader may queue and hold, and for those of others between them.
std::int64_t slots_for(const Variable& variable) {
  std::int64_t spacing = 0;
  for (const Reader& reader : live_readers(variable))
    spacing = std::gcd(spacing, reader.plan().every);
  std::int64_t slots = 0;
  for (const Reader& reader : live_readers(variable)) {
    const wire::ReaderPlan& plan = reader.plan();
    const auto steps = plan.queue + queue_rules::window_size(plan) + 2;
    slots = std::max(slots, std::min(steps, max_slots) * std::min(plan.every / spacing, max_slots));
  }
  return std::min(slots, max_slots);
}

std::int64_t slot_bytes_for(const WriterHistory& writer) {
  return writer.most_bytes * (writer.varies ? 2 : 1);
}

/// Its restart must know which outputs came of which inputs, and no log shows that.
bool restarts_as_filter(const Task& task) {
  const auto writes = [&](Variable* variable) { return variable->writers.knows(task.plan().name); };
  const auto reads = [&](Variable* variable) {
    return variable->reader(task.plan().name) != nullptr;
  };
  return task.plan().restarts && std::ranges::any_of(task.roles, writes) &&
         std::ranges::any_of(task.roles, reads);
}

/// Whether it may yet repeat a put of an earlier attempt, or has had one cut short.
bool is_redoing(const Writers::Cursor& cursor) {
  const auto is_ahead = [&](const Writers::Progress& progress) {
    return progress.step >= std::max<Step>(cursor.position, 0);
  };
  return (cursor.redo_below >= 0 && cursor.position <= cursor.redo_below) ||
         cursor.last < cursor.position || is_ahead(cursor.farthest) ||
         std::ranges::any_of(cursor.unfinished, is_ahead);
}

/// Whether each reader that has ended misses just the steps that the logs have.
bool can_count_misses(const Variable& variable) {
  const auto readers = variable.readers | std::views::values;
  return std::ranges::all_of(readers, [&](const Reader& ended) {
    const auto is_alike = [&](const Reader& other) {
      return other.ended() || other.plan().every == ended.plan().every;
    };
    return !ended.ended() || !ended.declared() ||
           (!ended.selective() && std::ranges::all_of(readers, is_alike));
  });
}

class LayoutBuilder {
 public:
  explicit LayoutBuilder(const LayoutContext& context) : context_(context) {}

  std::optional<RouteLayout> build(const VariableGroup& group) {
    for (VariableHistory* history : group.variables) {
      if (!history->is_dormant() && !add_variable(*history)) return std::nullopt;
    }
    for (std::uint32_t index = 0; index < layout_.variables.size(); ++index) {
      if (!add_writers(index) || !add_readers(index)) return std::nullopt;
    }
    if (layout_.hosts.empty() ||
        (layout_.hosts.size() > 1 && !add_feeds(layout_, group.steady_steps, context_.config)) ||
        !std::ranges::all_of(layout_.hosts, [&](Route::Host& host) { return place_logs(host); })) {
      return std::nullopt;
    }
    return std::move(layout_);
  }

 private:
  bool add_variable(VariableHistory& history) {
    const Variable& variable = history.variable;
    if (!has_routable_options(variable) || variable.writers.state.failure ||
        variable.was_read_to_the_end || !can_count_misses(variable) ||
        (!variable.steps.empty() && variable.steps.begin()->first < history.recorded_from)) {
      return false;
    }
    layout_.variables.push_back(&history);
    auto& plan = blank_.plan.variables.emplace_back(variable.name, history.type,
                                                    static_cast<std::uint8_t>(history.ndim),
                                                    history.is_transactional);
    for (const Reader& reader : live_readers(variable)) {
      if (!reader.running || variable.writers.knows(reader.plan().task)) return false;
      plan.queues.push_back({reader.plan()});
      plan.queues.back().reader.ranks = {};
    }
    blank_.variables.emplace_back(history.followed_as).queues.resize(plan.queues.size());
    return !plan.queues.empty();
  }

  /// None if the rank cannot have a role.
  std::optional<Route::RoleIndex> role_of(const RankKey& rank, bool writes) {
    if (const auto known = layout_.roles.find({rank, writes}); known != layout_.roles.end())
      return known->second;
    const Task& task = context_.flow.task_table.at(rank.first);
    const auto node = context_.history.gateway_of(rank);
    if (!node || restarts_as_filter(task) || task.is_pausing) return std::nullopt;
    layout_.tasks.insert(rank.first);
    const auto [entry, is_new] = hosts_.try_emplace(*node, layout_.hosts.size());
    if (is_new) {
      layout_.hosts.emplace_back(*node, blank_).share.plan.host =
          context_.config.group.hosts.at(*node);
    }
    Route::Host& host = layout_.hosts[entry->second];
    host.share.roles.push_back({{rank.first, rank.second, task.plan().ranks},
                                {writes},
                                writes ? host.take_control(sizeof(route::Watermark)) : 0});
    return layout_.roles[{rank, writes}] = {
               entry->second, static_cast<std::uint32_t>(host.share.roles.size() - 1)};
  }

  bool add_writers(std::uint32_t index) {
    VariableHistory& history = *layout_.variables[index];
    std::vector<RankKey> ranks;
    history.variable.writers.any_at_or_before(
        after_all_steps,
        [&](const std::string& task, int rank) { return ranks.emplace_back(task, rank), false; });
    std::ranges::sort(ranks);
    // The blocks of a rank that has ended would be in no log.
    for (const auto& [rank, writer] : history.writers) {
      const auto is_staged = [&](const auto& put) { return history.variable.find(put.step); };
      if (!std::ranges::binary_search(ranks, rank) && std::ranges::any_of(writer.puts, is_staged))
        return false;
    }
    // The first log counts the steps, so it is that of a rank which puts the newest.
    const Step newest = history.variable.newest_complete();
    std::ranges::stable_partition(
        ranks, [&](const RankKey& rank) { return history.writers[rank].step >= newest; });
    const auto counting = ranks.empty() ? std::nullopt : role_of(ranks.front(), true);
    if (!counting) return false;
    layout_.counting_hosts.push_back(counting->host);
    layout_.strides.push_back(0);
    const auto slots = slots_for(history.variable);
    if (!std::ranges::all_of(ranks, [&](const auto& rank) { return add_log(index, rank, slots); }))
      return false;
    layout_.hosts[counting->host].share.plan.variables[index].logs.front().stride =
        layout_.strides[index];
    return true;
  }

  bool add_log(std::uint32_t index, const RankKey& rank, std::int64_t slots) {
    VariableHistory& history = *layout_.variables[index];
    const WriterHistory& writer = history.writers[rank];
    // Plain puts never say that none will come, so only the server can go on without that rank.
    if (writer.most_puts == 0 && !history.is_transactional) return false;
    const auto found = role_of(rank, true);
    if (!found) return false;
    routing::RouteShare& share = layout_.hosts[found->host].share;
    routing::RankRole& role = share.roles[found->role];
    auto& logs = share.plan.variables[index].logs;
    role.plan.parts.push_back({index, static_cast<std::uint32_t>(logs.size())});
    const VariableHistory& first = *layout_.variables[role.plan.parts.front().variable];
    if (first.is_transactional != history.is_transactional ||
        first.is_closed_by_name != history.is_closed_by_name) {
      return false;
    }
    role.plan.closes_all = history.is_transactional && !history.is_closed_by_name;
    if (role.plan.closes_all) layout_.tasks_that_close_all.insert(rank.first);
    if (context_.flow.task_table.at(rank.first).plan().restarts) {
      if (is_redoing(history.variable.writers.find(role.client)->cursor) ||
          (history.stride == 0 && writer.most_puts > 0)) {
        return false;
      }
      layout_.strides[index] = history.stride;
    }
    logs.push_back(
        {.closed = role.closed,
         .slots = slots,
         .slot_bytes = slot_bytes_for(writer),
         .puts_per_step = writer.most_puts * (history.is_transactional && writer.varies ? 2 : 1)});
    share.variables[index].logs.push_back({found->role});
    return true;
  }

  bool add_readers(std::uint32_t index) {
    std::uint32_t queue = 0;
    for (const Reader& reader : live_readers(layout_.variables[index]->variable)) {
      for (const int rank : reader.plan().ranks) {
        if (!reader.has(rank)) continue;
        // The queue counts from the slowest rank that reads at all.
        if (reader.asked(rank) < 0 && reader.frontier() >= 0) return false;
        const auto found = role_of({reader.plan().task, rank}, false);
        if (!found) return false;
        Route::Host& host = layout_.hosts[found->host];
        const auto cursor = host.take_control(sizeof(route::Cursor));
        host.share.roles[found->role].plan.parts.push_back({index, queue, cursor});
        host.share.plan.variables[index].queues[queue].cursors.push_back(cursor);
        host.share.variables[index].queues[queue].push_back({found->role, cursor});
      }
      ++queue;
    }
    return true;
  }

  /// Returns false if the arena would be too large.
  bool place_logs(Route::Host& host) const {
    const Config& config = context_.config;
    const auto max_bytes = host.node == config.group.self ? context_.room_bytes : max_extent / 2;
    wire::RoutePlan& plan = host.share.plan;
    std::int64_t data_bytes = 0;
    for (wire::VariableRoute& variable : plan.variables) {
      for (wire::LogPlan& log : variable.logs) {
        log.header = host.take_control(route::Log::size_bytes(log, variable.ndim));
        log.data = std::exchange(data_bytes, data_bytes + log.slots * log.slot_bytes);
        if (data_bytes > max_bytes) return false;
      }
    }
    for (routing::RankRole& role : host.share.roles)
      role.plan.call_log = host.take_control(route::CallLog::size_bytes(plan.variables.size()));
    plan.data_offset = pool::round_up(host.control_bytes, arena_page_bytes);
    plan.size_bytes = plan.data_offset + pool::round_up(data_bytes, arena_page_bytes);
    for (wire::VariableRoute& variable : plan.variables) {
      for (wire::LogPlan& log : variable.logs) log.data += plan.data_offset;
    }
    return plan.size_bytes <= max_bytes;
  }

  const LayoutContext& context_;
  RouteLayout layout_;
  routing::RouteShare blank_;  ///< What each host's share begins as.
  std::map<NodeId, std::size_t> hosts_;
};

}  // namespace

std::optional<RouteLayout> lay_out_route(const VariableGroup& group, const LayoutContext& context) {
  return LayoutBuilder(context).build(group);
}

std::int64_t steps_to_earn_route(const VariableGroup& group, std::int64_t min_puts) {
  std::int64_t bytes = 0;
  std::int64_t puts = 0;
  for (const VariableHistory* history : group.variables) {
    if (history->is_dormant()) continue;
    const auto slots = slots_for(history->variable);
    for (const auto& [rank, writer] : history->writers) {
      bytes += slots * slot_bytes_for(writer);
      puts += writer.most_puts;
    }
  }
  return std::max(min_steady_steps,
                  (min_puts + bytes / arena_bytes_per_put) / std::max<std::int64_t>(puts, 1));
}

}  // namespace hetstage::server
