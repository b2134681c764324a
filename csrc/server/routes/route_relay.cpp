#include "server/routes/route_relay.hpp"

namespace hetstage::server {
namespace {

constexpr std::size_t steps_message_bytes = 256 << 10;

}  // namespace

RouteRelay::RouteRelay(const LocalRoute& route, Mailbox& mail, wire::Stats& stats)
    : route_(route), mail_(mail), stats_(stats), mirrors_(route.variables.size()) {
  using Kind = MarkState::Kind;
  for (std::uint32_t variable = 0; variable < mirrors_.size(); ++variable) {
    const wire::VariableRoute& plan = route.plan.variables[variable];
    if (plan.logs.size() > route.variables[variable].logs.size())
      mirrors_[variable].emplace(route, variable);
    marks_.push_back({Kind::put, variable});
    for (std::uint32_t queue = 0; queue < plan.queues.size(); ++queue) {
      marks_.push_back({Kind::released, variable, queue});
      marks_.push_back({Kind::taken, variable, queue});
      route::Cursor& proxy = route.cursor(plan.queues[queue].cursors.front());
      std::ignore = proxy.released.advance(before_all_steps) &&
                    proxy.position.advance(route::Position{}.value());
    }
  }
  for (std::size_t mark = 0; route.hub_plan && mark < marks_.size(); ++mark) {
    for (auto left = route.hub_plan->reporters.at(mark); left > 0; --left)
      marks_[mark].servers.add(before_all_steps);
  }
}

bool RouteRelay::has_staged_steps() const {
  for (std::uint32_t variable = 0; variable < mirrors_.size(); ++variable) {
    const routing::VariableShare& share = route_.variables[variable];
    const auto steps =
        route_.plan.variables[variable].pattern->count_through(share.newest_complete);
    if (!share.logs.empty() && count_sealed(variable, false) < steps) return false;
  }
  return true;
}

bool RouteRelay::is_ready() const {
  for (std::uint32_t variable = 0; variable < mirrors_.size(); ++variable) {
    const auto& mirror = mirrors_[variable];
    if (mirror && !mirror->has_published(route_.variables[variable].newest_complete)) return false;
  }
  return true;
}

bool RouteRelay::follow() {
  route_.arena.doorbell().arm();
  for (std::uint32_t mark = 0; mark < marks_.size(); ++mark) {
    if (marks_[mark].kind == MarkState::Kind::put && !follow_writers(mark)) return false;
    if (marks_[mark].kind == MarkState::Kind::taken) follow_readers(mark);
  }
  for (auto& [peer, bytes] : unsent_) send_steps(peer, bytes);
  if (unreported_.empty()) return true;
  routing::tell_host(mail_, *route_.hub, route_.plan.id,
                     routing::MarksReported{std::exchange(unreported_, {})});
  return true;
}

std::int64_t RouteRelay::count_sealed(std::uint32_t variable, bool watches) const {
  const wire::VariableRoute& plan = route_.plan.variables[variable];
  for (;;) {
    std::int64_t steps = 0;
    route::Watermark* slowest = nullptr;
    route::Watermark::Sample seen;
    for (std::size_t index = 0; index < route_.variables[variable].logs.size(); ++index) {
      const route::Log log = route_.log(variable, index);
      route::Watermark& watermark = plan.transactional ? log.closed() : log.head();
      const auto sample = watermark.load();
      const auto count = plan.transactional ? plan.pattern->count_through(sample.value())
                                            : sample.value() / log.plan().puts_per_step;
      if (!slowest || count < steps)
        std::tie(steps, slowest, seen) = std::tuple(count, &watermark, sample);
    }
    if (!watches || slowest->watch(seen)) return steps;
  }
}

bool RouteRelay::has_step(std::uint32_t variable, std::int64_t index) const {
  for (std::size_t number = 0; number < route_.variables[variable].logs.size(); ++number) {
    const route::Log log = route_.log(variable, number);
    const auto last = (index + 1) * log.plan().puts_per_step - 1;
    if (last >= 0 && !log.is_intact(log.entry(last), last)) return false;
  }
  return true;
}

bool RouteRelay::follow_writers(std::uint32_t mark) {
  const auto variable = marks_[mark].variable;
  const routing::VariableShare& share = route_.variables[variable];
  if (share.logs.empty()) return true;
  const wire::StepPattern& pattern = *route_.plan.variables[variable].pattern;
  const auto sealed = count_sealed(variable, true);
  for (auto index = pattern.count_through(marks_[mark].reported); index < sealed; ++index) {
    if (!has_step(variable, index)) return false;
    for (const routing::Feed& feed : share.exports) {
      std::string& bytes = unsent_[feed.peer];
      const auto sent_bytes = export_step(route_, variable, feed, index, bytes);
      if (!sent_bytes) return false;
      stats_.network_bytes += *sent_bytes;
      if (bytes.size() >= steps_message_bytes) send_steps(feed.peer, bytes);
    }
  }
  if (sealed > 0) report(mark, pattern.step(sealed - 1));
  return true;
}

// A rank releases before it takes, and a writer needs the slot once there is room in the queue. So
// `released` is read after `position` and reported before it, and needs no report of its own.
void RouteRelay::follow_readers(std::uint32_t mark) {
  const auto& cursors = route_.variables[marks_[mark].variable].queues[marks_[mark].queue];
  if (cursors.empty()) return;
  route::Watermark* slowest = nullptr;
  route::Watermark::Sample seen;
  do {
    slowest = nullptr;
    for (const routing::CursorStart& start : cursors) {
      route::Watermark& position = route_.cursor(start.offset).position;
      const auto sample = position.load();
      if (!slowest || sample.value() < seen.value())
        std::tie(slowest, seen) = std::pair(&position, sample);
    }
  } while (!slowest->watch(seen));
  const Step taken = route::Position::of(seen.value()).step;
  if (taken <= marks_[mark].reported) return;
  Step released = route::max_step;
  for (const routing::CursorStart& start : cursors)
    released = std::min(released, route_.cursor(start.offset).released.load().value());
  report(mark - 1, released);
  report(mark, taken);
}

void RouteRelay::report(std::uint32_t mark, Step step) {
  Step& reported = marks_[mark].reported;
  if (step > reported) unreported_.push_back({mark, std::exchange(reported, step), step});
}

void RouteRelay::send_steps(NodeId peer, std::string& bytes) {
  if (bytes.empty()) return;
  routing::HostMessage message = routing::StepsSent{std::move(bytes)};
  routing::tell_host(mail_, peer, route_.plan.id, message);
  (bytes = std::move(std::get<routing::StepsSent>(message).bytes)).clear();
}

void RouteRelay::receive(const routing::MarksReported& report) {
  routing::MarksAgreed for_writers, for_readers;
  for (auto [index, from, to] : report.marks) {
    MarkState& mark = marks_.at(index);
    const Step lowest = mark.servers.lowest();
    mark.servers.advance(from, to);
    if (mark.servers.lowest() == lowest) continue;
    (mark.kind == MarkState::Kind::put ? for_readers : for_writers)
        .marks.push_back({index, lowest, mark.servers.lowest()});
  }
  const auto tell = [&](const std::vector<NodeId>& nodes, routing::MarksAgreed agreed) {
    if (agreed.marks.empty()) return;
    const routing::HostMessage message = std::move(agreed);
    for (const NodeId node : nodes) routing::tell_host(mail_, node, route_.plan.id, message);
  };
  tell(route_.hub_plan->readers, std::move(for_readers));
  tell(route_.hub_plan->writers, std::move(for_writers));
}

void RouteRelay::receive(const routing::MarksAgreed& agreed) {
  for (const auto& [index, from, to] : agreed.marks) {
    const MarkState& mark = marks_.at(index);
    if (mark.kind == MarkState::Kind::put) {
      if (auto& mirror = mirrors_[mark.variable]) mirror->set_complete(to);
      continue;
    }
    route::Cursor& proxy =
        route_.cursor(route_.plan.variables[mark.variable].queues[mark.queue].cursors.front());
    std::ignore = mark.kind == MarkState::Kind::released
                      ? proxy.released.advance(to)
                      : proxy.position.advance(route::Position{to}.value());
  }
}

void RouteRelay::receive(NodeId from, const routing::StepsSent& steps) {
  for (std::string_view bytes = steps.bytes; !bytes.empty();)
    mirrors_.at(wire::decode<std::uint32_t>(bytes)).value().import_step(from, bytes);
}

}  // namespace hetstage::server
