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

void update_status(const Route& route, std::size_t index, wire::VariableStatus& status) {
  const wire::VariableRoute& plan = route.plan.variables[index];
  const LogTotals& counted = route.starts[index].counted;
  const auto totals_through = [](const route::Log& log, Step step) {
    const auto count = log.head().load().value();
    return totals_before(log, log.first_after(step, count), count);
  };

  Step released = after_all_steps;
  for (const auto& [reader, cursors] : plan.queues) {
    Step reached = after_all_steps;
    for (const auto offset : cursors) {
      reached =
          std::min(reached, route::Position::of(route.cursor(offset).position.load().value()).step);
      released = std::min(released, route.cursor(offset).released.load().value());
    }
    const auto known = std::ranges::find(status.readers, reader.task, &wire::ReaderStatus::task);
    if (known != status.readers.end() && reached >= 0) known->reached = reached;
  }

  Step complete = after_all_steps;
  std::int64_t bytes = 0;
  for (std::size_t number = 0; number < plan.logs.size(); ++number) {
    const route::Log log = route.log(index, number);
    const Step sealed = sealed_step(log, plan.transactional);
    complete = std::min(complete, sealed);
    bytes =
        std::min(bytes + totals_through(log, plan.transactional ? sealed : after_all_steps).bytes,
                 max_extent);
  }
  const route::Log first = route.log(index, 0);
  status.bytes_put += std::max<std::int64_t>(bytes - counted.bytes, 0);
  status.steps_complete +=
      std::max<std::int64_t>(totals_through(first, complete).steps - counted.steps, 0);
  status.steps_held = std::max<std::int64_t>(
      totals_through(first, after_all_steps).steps - totals_through(first, released).steps, 0);

  const auto newest = first.first_after(complete, first.head().load().value()) - 1;
  const route::Entry entry = first.entry(newest);
  if (newest < 0 || !first.is_intact(entry, newest)) return;
  status.latest_step = std::max(status.latest_step.value_or(0), entry.step);
  status.type = plan.type.text;
  status.shape = {};
  for (const auto extent : first.geometry(newest).first(plan.ndim)) status.shape.push_back(extent);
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

void describe_call(const Route& route, const route::CallTimes& call,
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

void add_to_status(const Route& route, wire::Status& status) {
  for (wire::VariableStatus& variable : status.variables) {
    const auto& routed = route.plan.variables;
    const auto found = std::ranges::find(routed, variable.name, &wire::VariableRoute::name);
    if (found != routed.end()) update_status(route, found - routed.begin(), variable);
  }
}

bool trace_calls(Route& route, Tracers& tracers) {
  using Op = route::CallTimes::Op;
  static constexpr std::string_view op_names[] = {"put", "get", "steps", "info", "hold"};
  bool has_tenants = false;
  for (std::size_t index = 0; index < route.roles.size(); ++index) {
    Route::Tenant& tenant = route.tenants[index];
    if (!tenant.session || tenant.has_left) continue;
    const ClientId& client = route.roles[index].client;
    const auto add_row = [&](const route::CallLog::Row& logged) {
      const auto& [call, details, count, steps, end] = logged;
      const VariableHistory& history = *route.variables[call.variable].history;
      const bool has_several_names = call.op == Op::steps && !history.followed_as.empty() &&
                                     (!details || details->has_several_names);
      TraceRow row{.task = client.task,
                   .rank = call.op == Op::hold ? -1 : client.rank,
                   .op = op_names[static_cast<int>(call.op)],
                   .variable = has_several_names ? history.followed_as : history.variable.name,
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
