#include "server/routes/log_replay.hpp"

namespace hetstage::server {

// In any order, and at any time on each server: each call on the route has either failed or is
// among the frozen values, and what other servers have heard of a watermark is never ahead of it.
routing::Frozen LogReplay::freeze() {
  for (const routing::RankRole& role : route_.roles) {
    closed_.push_back(role.plan.writes ? route_.arena.at<route::Watermark>(role.closed).freeze()
                                       : 0);
  }
  routing::Frozen frozen;
  for (std::size_t variable = 0; variable < route_.variables.size(); ++variable)
    frozen.variables.push_back(freeze(variable));
  return frozen;
}

routing::FrozenVariable LogReplay::freeze(std::size_t variable) {
  const routing::VariableShare& share = route_.variables[variable];
  const wire::VariableRoute& plan = route_.plan.variables[variable];
  routing::FrozenVariable frozen;
  auto& entries = entries_.emplace_back();
  for (std::size_t number = 0; number < share.logs.size(); ++number) {
    const route::Log log = route_.log(variable, number);
    auto& count = entries.emplace_back(log.head().freeze());
    frozen.floors.push_back(log.floor().freeze());
    if (count < route_.staged_entries[variable][number] || !log.ends_at(count)) {
      count = 0;
      lose_log(variable, number);
    }
    if (count > 0) frozen.newest = std::max(frozen.newest, log.entry(count - 1).step);
  }
  for (const auto& starts : share.queues) {
    auto& states = frozen.queues.emplace_back();
    for (const routing::CursorStart& start : starts) {
      route::Cursor& cursor = route_.cursor(start.offset);
      states.push_back({cursor.position.freeze(), cursor.released.freeze()});
    }
  }
  // Ranks also sleep on the server's own watermarks.
  if (plan.logs.size() > share.logs.size()) {
    const route::Log mirror = route_.log(variable, share.logs.size());
    mirror.head().freeze();
    mirror.closed().freeze();
  }
  for (const wire::QueuePlan& queue : plan.queues) {
    if (plan.pattern) route_.cursor(queue.cursors.front()).position.freeze();
  }
  return frozen;
}

routing::Tallied LogReplay::tally(const routing::Tally& tally) {
  routing::Tallied tallied;
  for (std::size_t variable = 0; variable < entries_.size(); ++variable) {
    routing::Skipped& skipped = tallied.variables.emplace_back();
    for (std::size_t number = 0; number < entries_[variable].size(); ++number) {
      const route::Log log = route_.log(variable, number);
      const auto count = entries_[variable][number];
      const auto known = route_.staged_entries[variable][number];
      const auto first = log.first_after(tally.skipped_to.at(variable), count);
      const auto [steps, bytes] = totals_before(log, first, count);
      if (const route::Entry newest = log.entry(count - 1); number == 0) {
        skipped.steps = steps;
        if (count > 0 && log.is_intact(newest, count - 1))
          skipped.newest = {newest.step, newest.steps_before};
      }
      skipped.bytes = std::min(skipped.bytes + bytes, max_extent);
      skipped.has_unknown_steps |= first > known;
      tallied.steps = std::max(tallied.steps, totals_before(log, count, count).steps);
      collect_puts(variable, number, std::max(first, known), count);
    }
  }
  list_calls();
  return tallied;
}

void LogReplay::collect_puts(std::size_t variable, std::size_t number, std::int64_t first,
                             std::int64_t end) {
  const route::Log log = route_.log(variable, number);
  const auto element_bytes = route_.plan.variables[variable].type.size_bytes;
  for (auto index = first; index < end; ++index) {
    const route::Entry entry = log.entry(index);
    const auto words = log.geometry(index);
    auto geometry = route::Geometry::parse(std::vector(words.begin(), words.end()), element_bytes);
    if (!log.is_intact(entry, index) || !geometry ||
        geometry->box.volume() * element_bytes != entry.size_bytes) {
      return lose_log(variable, number);
    }
    puts_.push_back({entry, std::move(*geometry), variable, number});
  }
}

// Puts on different servers have no order, and need none: their pattern keeps them apart.
void LogReplay::list_calls() {
  std::ranges::stable_sort(
      puts_, {}, [](const LoggedPut& put) { return std::pair(put.entry.time, put.entry.step); });
  for (const LoggedPut& put : puts_) {
    const auto index = route_.variables[put.variable].logs[put.log].role;
    routing::RankRole& role = route_.roles[index];
    if (role.transaction != put.entry.transaction) end_transaction(index);
    std::tie(role.transaction, role.transaction_step) =
        std::tie(put.entry.transaction, put.entry.step);
    calls_.push_back({index, put.entry.step, &put});
  }
  for (std::uint32_t index = 0; index < route_.roles.size(); ++index) {
    if (!route_.roles[index].plan.writes) continue;
    end_transaction(index);
    // Clients' transactions have odd numbers.
    if (closed_[index] > route_.roles[index].closed_step) end_step(index, 2, closed_[index]);
  }
}

// If the rank has not closed that step, it is still in the block.
void LogReplay::end_transaction(std::uint32_t index) {
  routing::RankRole& role = route_.roles[index];
  if (role.transaction == 0 || role.transaction_step > closed_[index]) return;
  end_step(index, std::exchange(role.transaction, 0), role.transaction_step);
}

void LogReplay::end_step(std::uint32_t index, wire::TransactionId transaction, Step step) {
  routing::RankRole& role = route_.roles[index];
  wire::EndStep end{transaction, step};
  if (!role.plan.closes_all) {
    end.names.emplace();
    for (const auto& part : role.plan.parts)
      end.names->push_back(route_.plan.variables[part.variable].name);
  }
  role.closed_step = step;
  calls_.push_back({index, step, std::move(end)});
}

std::optional<LogReplay::Request> LogReplay::next() {
  while (made_ < calls_.size()) {
    const auto& [role, step, body] = calls_[made_++];
    const auto session = route_.tenants[role].session;
    if (!session) continue;  // Only another rank's stray write can have moved its watermarks.
    const auto* put = std::get_if<const LoggedPut*>(&body);
    return Request{*session, route_.roles[role].client,
                   put ? wire::Request(request_of(**put)) : std::get<wire::EndStep>(body)};
  }
  return std::nullopt;
}

wire::Put LogReplay::request_of(const LoggedPut& logged) const {
  const auto& [entry, geometry, variable, number] = logged;
  const wire::VariableRoute& plan = route_.plan.variables[variable];
  const route::Log log = route_.log(variable, number);
  return {.header = {plan.name, entry.step, plan.type, geometry.shape},
          .box = geometry.box,
          .order = geometry.order,
          .attrs = std::string(log.attrs(entry)),
          .data = std::string(reinterpret_cast<const char*>(log.elements(entry)), entry.size_bytes),
          .transaction = entry.transaction};
}

void LogReplay::lose(wire::Failure failure) {
  const Call& call = calls_[made_ - 1];
  losses_.push_back({call.role, call.step, std::move(failure)});
}

void LogReplay::lose_log(std::size_t variable, std::size_t number) {
  const routing::LogStart& start = route_.variables[variable].logs[number];
  losses_.push_back(
      {start.role,
       start.floor,
       {ErrorCode::invalid,
        text("its log of ", in_quotes(route_.plan.variables[variable].name), " in shared memory ",
             "has been overwritten. Look for a stray write in the programs that use the "
             "variable.")}});
}

}  // namespace hetstage::server
