#include "server/routes/route_layout.hpp"

#include <numeric>

#include "pool/free_list.hpp"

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
  LayoutBuilder(FlowState& flow, std::int64_t max_bytes) : flow_(flow), max_bytes_(max_bytes) {}

  /// Returns false if the variable cannot have a route.
  bool add(VariableHistory& history) {
    const Variable& variable = history.variable;
    if (!has_routable_options(variable) || variable.writers.state.failure ||
        variable.was_read_to_the_end ||
        (!variable.steps.empty() && variable.steps.begin()->first < history.recorded_from)) {
      return false;
    }
    layout_.plan.variables.push_back({variable.name, history.type,
                                      static_cast<std::uint8_t>(history.ndim),
                                      history.is_transactional});
    layout_.variables.push_back({&history});
    return add_writers(history) && add_readers(variable) && can_count_misses(variable);
  }

  std::optional<RouteLayout> finish() {
    wire::RoutePlan& plan = layout_.plan;
    if (plan.variables.empty()) return std::nullopt;
    for (auto& role : layout_.roles) {
      role.plan.call_log = take_control(route::CallLog::size_bytes(plan.variables.size()));
    }
    plan.data_offset = pool::round_up(control_bytes_, arena_page_bytes);
    plan.size_bytes = plan.data_offset + pool::round_up(data_bytes_, arena_page_bytes);
    for (auto& variable : plan.variables) {
      for (wire::LogPlan& log : variable.logs) log.data += plan.data_offset;
    }
    return plan.size_bytes <= max_bytes_ ? std::optional(std::move(layout_)) : std::nullopt;
  }

 private:
  std::int64_t take_control(std::int64_t bytes) {
    return std::exchange(control_bytes_, control_bytes_ + pool::round_up(bytes, route::line_bytes));
  }

  /// Gives the rank a part in the last variable. Returns its role, unless it cannot have one.
  std::optional<std::size_t> add_part(const RankKey& rank, bool writes, wire::RoutePart part) {
    const Task& task = flow_.task_table.at(rank.first);
    if (restarts_as_filter(task) || task.is_pausing) return std::nullopt;
    const auto [entry, is_new] = roles_.try_emplace({rank, writes}, layout_.roles.size());
    if (is_new) {
      layout_.roles.push_back({{rank.first, rank.second, task.plan().ranks},
                               {writes},
                               writes ? take_control(sizeof(route::Watermark)) : 0});
    }
    part.variable = layout_.variables.size() - 1;
    layout_.roles[entry->second].plan.parts.push_back(std::move(part));
    return entry->second;
  }

  bool add_writers(VariableHistory& history) {
    std::vector<RankKey> ranks;
    history.variable.writers.any_at_or_before(
        after_all_steps,
        [&](const std::string& task, int rank) { return ranks.emplace_back(task, rank), false; });
    // The first log counts the steps, so it is that of a rank which puts the newest.
    std::ranges::sort(ranks);
    std::ranges::stable_partition(ranks, [&](const RankKey& rank) {
      return history.writers[rank].step >= history.variable.newest_complete();
    });
    // The blocks of a rank that has ended would be in no log.
    for (const auto& [rank, writer] : history.writers) {
      const auto is_staged = [&](const auto& put) {
        return history.variable.find(put.request.header.step) != nullptr;
      };
      if (std::ranges::count(ranks, rank) == 0 && std::ranges::any_of(writer.puts, is_staged))
        return false;
    }
    return !ranks.empty() &&
           std::ranges::all_of(ranks, [&](const RankKey& rank) { return add_log(history, rank); });
  }

  bool add_log(VariableHistory& history, const RankKey& rank) {
    const WriterHistory& writer = history.writers[rank];
    // Plain puts never say that none will come, so only the server can go on without that rank.
    if (writer.most_puts == 0 && !history.is_transactional) return false;
    wire::VariableRoute& variable = layout_.plan.variables.back();
    const auto index =
        add_part(rank, true, {.index = static_cast<std::uint32_t>(variable.logs.size())});
    if (!index) return false;
    RouteLayout::Role& role = layout_.roles[*index];
    const VariableHistory& first = *layout_.variables[role.plan.parts.front().variable].history;
    if (first.is_transactional != history.is_transactional ||
        first.is_closed_by_name != history.is_closed_by_name) {
      return false;
    }
    role.plan.closes_all = history.is_transactional && !history.is_closed_by_name;
    wire::LogPlan log{
        .closed = role.closed,
        .data = data_bytes_,
        .slots = slots_for(history.variable),
        .slot_bytes = slot_bytes_for(writer),
        .puts_per_step = writer.most_puts * (history.is_transactional && writer.varies ? 2 : 1)};
    if (flow_.task_table.at(rank.first).plan().restarts) {
      if (is_redoing(history.variable.writers.find(role.client)->cursor) ||
          (history.stride == 0 && writer.most_puts > 0)) {
        return false;
      }
      (variable.logs.empty() ? log : variable.logs.front()).stride = history.stride;
    }
    log.header = take_control(route::Log::size_bytes(log, variable.ndim));
    data_bytes_ += log.slots * log.slot_bytes;
    variable.logs.push_back(log);
    layout_.variables.back().writers.push_back(*index);
    return log.slots > 0 && control_bytes_ + data_bytes_ <= max_bytes_;
  }

  bool add_readers(const Variable& variable) {
    auto& queues = layout_.plan.variables.back().queues;
    for (const Reader& reader : live_readers(variable)) {
      const wire::ReaderPlan& plan = reader.plan();
      if (!reader.running || variable.writers.knows(plan.task)) return false;
      const auto queue = static_cast<std::uint32_t>(queues.size());
      queues.push_back({plan});
      auto& roles = layout_.variables.back().readers.emplace_back();
      for (const int rank : plan.ranks) {
        if (!reader.has(rank)) continue;
        // The queue counts from the slowest rank that reads at all.
        if (reader.asked(rank) < 0 && reader.frontier() >= 0) return false;
        const auto cursor = take_control(sizeof(route::Cursor));
        const auto index = add_part({plan.task, rank}, false, {.index = queue, .cursor = cursor});
        if (!index) return false;
        queues.back().cursors.push_back(cursor);
        roles.push_back(*index);
      }
    }
    return true;
  }

  FlowState& flow_;
  const std::int64_t max_bytes_;
  RouteLayout layout_;
  std::map<std::pair<RankKey, bool>, std::size_t> roles_;
  std::int64_t control_bytes_ = 0;
  std::int64_t data_bytes_ = 0;
};

}  // namespace

std::optional<RouteLayout> lay_out_route(const VariableGroup& group, FlowState& flow,
                                         std::int64_t max_bytes) {
  LayoutBuilder builder(flow, max_bytes);
  for (VariableHistory* history : group.variables) {
    if (!history->is_dormant() && !builder.add(*history)) return std::nullopt;
  }
  return builder.finish();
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
