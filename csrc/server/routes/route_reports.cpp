#include "server/routes/route_reports.hpp"

namespace hetstage::server {
namespace {

/// The last step to which the rank can add nothing.
Step sealed_step(const route::Log& log, bool is_transactional) {
  if (is_transactional) return log.closed().load().value();
  const auto count = log.head().load().value();
  const route::Entry last = count > 0 ? log.entry(count - 1) : route::Entry{};
  return last.is_last ? last.step : std::max<Step>(last.step, 0) - 1;
}

/// Its steps from the last one up to `released` on.
std::vector<routing::CountedStep> list_steps(const route::Log& log, std::size_t ndim,
                                             Step released) {
  std::vector<routing::CountedStep> steps;
  const auto count = log.head().load().value();
  for (auto index = std::max<std::int64_t>(log.first_after(released, count) - 1, 0); index < count;
       ++index) {
    const route::Entry entry = log.entry(index);
    if (!log.is_intact(entry, index) || (!steps.empty() && steps.back().step == entry.step))
      continue;
    Dims& shape = steps.emplace_back(entry.step, entry.steps_before).shape;
    for (const auto extent : log.geometry(index).first(ndim)) shape.push_back(extent);
  }
  return steps;
}

routing::VariableSummary summarize(const LocalRoute& route, std::size_t index) {
  const wire::VariableRoute& plan = route.plan.variables[index];
  const routing::VariableShare& share = route.variables[index];
  routing::VariableSummary summary{.released = after_all_steps, .sealed = after_all_steps};
  for (const auto& cursors : share.queues) {
    Step& reached = summary.reached.emplace_back(after_all_steps);
    for (const routing::CursorStart& start : cursors) {
      const route::Cursor& cursor = route.cursor(start.offset);
      reached = std::min(reached, route::Position::of(cursor.position.load().value()).step);
      summary.released = std::min(summary.released, cursor.released.load().value());
    }
  }
  for (std::size_t number = 0; number < share.logs.size(); ++number) {
    const route::Log log = route.log(index, number);
    const Step sealed = sealed_step(log, plan.transactional);
    const auto count = log.head().load().value();
    const auto end = plan.transactional ? log.first_after(sealed, count) : count;
    summary.sealed = std::min(summary.sealed, sealed);
    summary.bytes = std::min(summary.bytes + totals_before(log, end, count).bytes, max_extent);
  }
  if (share.logs.empty()) return summary;
  Step released = summary.released;
  for (const wire::QueuePlan& queue : plan.queues) {
    if (plan.pattern)
      released = std::min(released, route.cursor(queue.cursors.front()).released.load().value());
  }
  summary.steps = list_steps(route.log(index, 0), plan.ndim, released);
  return summary;
}

void update_status(const Route& route, std::size_t index, wire::VariableStatus& status) {
  const wire::VariableRoute& plan = route.hosts.front().share.plan.variables[index];
  routing::VariableSummary all = route.news[route.counting_hosts[index]].summary->variables[index];
  all.bytes = 0;
  for (const Route::News& news : route.news) {
    const routing::VariableSummary& one = news.summary->variables[index];
    for (std::size_t queue = 0; queue < plan.queues.size(); ++queue)
      all.reached[queue] = std::min(all.reached[queue], one.reached[queue]);
    all.released = std::min(all.released, one.released);
    all.sealed = std::min(all.sealed, one.sealed);
    all.bytes = std::min(all.bytes + one.bytes, max_extent);
  }
  for (std::size_t queue = 0; queue < plan.queues.size(); ++queue) {
    const auto known = std::ranges::find(status.readers, plan.queues[queue].reader.task,
                                         &wire::ReaderStatus::task);
    if (known != status.readers.end() && all.reached[queue] >= 0)
      known->reached = all.reached[queue];
  }

  const auto after = [&](Step step) {
    return std::ranges::upper_bound(all.steps, step, {}, &routing::CountedStep::step);
  };
  const auto count_through = [&](Step step) -> std::int64_t {
    if (all.steps.empty()) return 0;
    return after(step) == all.steps.end() ? all.steps.back().steps_before + 1
                                          : after(step)->steps_before;
  };
  const Route::Counted& counted = route.counted[index];
  status.bytes_put += std::max<std::int64_t>(all.bytes - counted.bytes, 0);
  status.steps_complete += std::max<std::int64_t>(count_through(all.sealed) - counted.steps, 0);
  status.steps_held =
      std::max<std::int64_t>(count_through(after_all_steps) - count_through(all.released), 0);
  if (after(all.sealed) == all.steps.begin()) return;
  const routing::CountedStep& newest = *std::prev(after(all.sealed));
  status.latest_step = std::max(status.latest_step.value_or(0), newest.step);
  status.type = plan.type.text;
  status.shape = newest.shape;
}

/// Whether its numbers can be printed.
bool is_sound(const Hyperslab& elements) {
  const auto& [first, step, count, at] = elements;
  if (step.size() != first.size() || count.size() != first.size() || !fits(count)) return false;
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    if (std::abs(1.0 * first[axis]) + std::abs(1.0 * step[axis]) * (count[axis] + 1) >
        4.0 * max_extent)
      return false;
  }
  return true;
}

void describe_call(const LocalRoute& route, const route::CallTimes& call,
                   const route::CallDetails& details, TraceRow& row) {
  using Op = route::CallTimes::Op;
  const auto& queues = route.plan.variables[call.variable].queues;
  if (details.elements && is_sound(*details.elements)) row.box = elements_text(*details.elements);
  if (call.op == Op::put) {
    row.layout = layout_text(Arrangement{details.layout.axes});
    if (details.is_unwanted) row.detail = "unwanted";
  } else if (call.op == Op::get) {
    row.layout = layout_text(wire::Form{details.layout});
    if (details.changes_layout) row.detail = "reader";
  } else if (call.op == Op::hold && details.queue < queues.size()) {
    row.detail = queues[details.queue].reader.task;
  }
}

}  // namespace

std::vector<routing::VariableSummary> summarize(const LocalRoute& route) {
  std::vector<routing::VariableSummary> summaries;
  for (std::size_t index = 0; index < route.variables.size(); ++index)
    summaries.push_back(summarize(route, index));
  return summaries;
}

void add_to_status(const Route& route, wire::Status& status) {
  // Otherwise the route has begun after the status was asked for.
  if (!std::ranges::all_of(route.news, [](const auto& news) { return news.summary.has_value(); }))
    return;
  for (wire::VariableStatus& variable : status.variables) {
    const auto& routed = route.hosts.front().share.plan.variables;
    const auto found = std::ranges::find(routed, variable.name, &wire::VariableRoute::name);
    if (found != routed.end()) update_status(route, found - routed.begin(), variable);
  }
}

bool trace_calls(LocalRoute& route, Tracers& tracers) {
  using Op = route::CallTimes::Op;
  static constexpr std::string_view op_names[] = {"put", "get", "steps", "info", "hold"};
  bool has_tenants = false;
  for (std::size_t index = 0; index < route.roles.size(); ++index) {
    LocalRoute::Tenant& tenant = route.tenants[index];
    if (!tenant.session || tenant.has_left) continue;
    const ClientId& client = route.roles[index].client;
    const auto add_row = [&](const route::CallLog::Row& logged) {
      const auto& [call, details, count, steps, end] = logged;
      const std::string& followed_as = route.variables[call.variable].followed_as;
      const bool has_several_names =
          call.op == Op::steps && !followed_as.empty() && (!details || details->has_several_names);
      TraceRow row{
          .task = client.task,
          .rank = call.op == Op::hold ? -1 : client.rank,
          .op = op_names[static_cast<int>(call.op)],
          .variable = has_several_names ? followed_as : route.plan.variables[call.variable].name,
          .step = call.step,
          .bytes = call.bytes,
          .wait = 1e-9 * call.wait,
          .copy = 1e-9 * call.copy};
      if (!details)
        std::tie(row.count, row.steps, row.span) =
            std::tuple(count, steps, 1e-9 * (end - call.start));
      if (details) describe_call(route, call, *details, row);
      tracers.add(std::move(row), std::chrono::nanoseconds(call.start));
    };
    tenant.has_left = !tenant.calls.drain(add_row);
    has_tenants |= !tenant.has_left;
  }
  return has_tenants;
}

}  // namespace hetstage::server
