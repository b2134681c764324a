#include "server/routes/route_replay.hpp"

namespace hetstage::server {
namespace {

void take_steps(const Variable& variable, Reader& reader, const ClientId& client,
                route::Position start, route::Position end) {
  using State = route::Position::State;
  const int rank = client.rank;
  const auto move_on = [&](Step step) {
    reader.move_on(rank, step);
    Reader::Loop& loop = reader.loop(rank);
    std::tie(loop.pid, loop.after) = std::pair(client.pid, step);
  };
  if (start.state == State::offered) move_on(start.step);
  for (auto next = variable.steps.upper_bound(start.step);
       next != variable.steps.end() && next->first <= end.step; ++next) {
    const Step step = next->first;
    if (!reader.wants(step) || !next->second.complete) continue;
    if (end.state == State::got) {
      reader.ask(rank, step);
      reader.read(rank, step);
      continue;
    }
    reader.offer(rank, step);
    if (step < end.step || end.state == State::passed) move_on(step);
  }
}

}  // namespace

RouteRevocation::RouteRevocation(Route& its_route, FlowState& flow)
    : route(its_route), flow_(flow), frozen_(route.hosts.size()), tallied_(route.hosts.size()) {}

template <class Visit>
void RouteRevocation::for_each_cursor(std::size_t index, const Visit& visit) {
  for (std::size_t host = 0; host < frozen_.size(); ++host) {
    const routing::RouteShare& share = route.hosts[host].share;
    const auto& queues = share.variables[index].queues;
    for (std::size_t queue = 0; queue < queues.size(); ++queue) {
      Reader& reader =
          *variable_at(index).reader(share.plan.variables[index].queues[queue].reader.task);
      for (std::size_t rank = 0; rank < queues[queue].size(); ++rank) {
        const routing::CursorStart& start = queues[queue][rank];
        visit(reader, share.roles[start.role].client, start.state,
              frozen_[host].variables.at(index).queues.at(queue).at(rank));
      }
    }
  }
}

routing::Tally RouteRevocation::choose_skipped() {
  for (std::size_t index = 0; index < route.variables.size(); ++index) {
    VariableHistory& history = *route.variables[index];
    Step newest = history.variable.newest_complete();
    for (const routing::Frozen& frozen : frozen_)
      newest = std::max(newest, frozen.variables.at(index).newest);
    history.newest_step = std::max(history.newest_step, newest);
    history.forget_puts();

    Step released = newest;
    for_each_cursor(index, [&](Reader&, const ClientId&, auto, routing::CursorState& cursor) {
      cursor.released = std::clamp(cursor.released, before_all_steps, newest);
      released = std::min(released, cursor.released);
    });
    // The newest of those steps stays in the logs, as a late put may have to be compared with it.
    skipped_to_.push_back(released - 1);
  }
  return {skipped_to_};
}

void RouteRevocation::skip_released() {
  for (std::size_t index = 0; index < route.variables.size(); ++index) {
    std::int64_t bytes = 0;
    bool has_unknown_steps = false;
    Step floor = after_all_steps;
    for (std::size_t host = 0; host < tallied_.size(); ++host) {
      const routing::Skipped& skipped = tallied_[host].variables.at(index);
      bytes = std::min(bytes + skipped.bytes, max_extent);
      has_unknown_steps |= skipped.has_unknown_steps;
      for (const routing::LogStart& log : route.hosts[host].share.variables[index].logs)
        floor = std::min(floor, log.floor);
    }
    if (!has_unknown_steps) continue;
    const routing::Skipped& counted = tallied_[route.counting_hosts[index]].variables[index];
    variable_at(index).skip({floor, skipped_to_[index]}, counted.steps, bytes);
    note_put_steps(index, floor, counted);
  }
}

// So that a restarted writer's repeats of the skipped steps are known for what they are.
void RouteRevocation::note_put_steps(std::size_t index, Step floor,
                                     const routing::Skipped& skipped) {
  StepSet& steps = variable_at(index).put_steps;
  const Step stride = route.strides[index];
  if (stride == 0 || !skipped.newest) return steps.forget_through(skipped_to_[index]);
  const auto& [newest, steps_before, shape] = *skipped.newest;
  if (steps_before > newest / stride) return;
  const Step first = newest - steps_before * stride;
  const auto known = std::max<Step>(floor - first, 0) / stride;
  steps.insert({first + known * stride,
                first + (std::min(skipped.steps, steps_before + 1) - 1) * stride, stride});
}

// The put has returned long ago. So the rank hears of it with its next one, and readers fail where
// they would otherwise wait for the step, or end without it.
void RouteRevocation::receive(std::size_t host, routing::Replayed& replayed) {
  for (auto& [index, step, failure] : replayed.losses) {
    const routing::RankRole& role = route.hosts[host].share.roles.at(index);
    for (const wire::RoutePart& part : role.plan.parts) {
      variable_at(part.variable)
          .writers.lose(step, text("a put of ", describe(role.client), " was lost"));
    }
    flow_.must_recheck_reads = true;
    failure.message =
        text("an earlier put, of step ", step, " or later, was lost: ", failure.message);
    if (const auto session = route.news[host].sessions[index])
      failures.try_emplace(*session, std::move(failure));
  }
}

void RouteRevocation::move_ranks() {
  for (std::size_t index = 0; index < route.variables.size(); ++index) {
    move_writers(index);
    move_readers(index);
  }
}

std::int64_t RouteRevocation::steps() const {
  return std::ranges::max(tallied_ | std::views::transform(&routing::Tallied::steps));
}

// Past their last puts that no reader wanted.
void RouteRevocation::move_writers(std::size_t index) {
  Variable& variable = variable_at(index);
  for (std::size_t host = 0; host < frozen_.size(); ++host) {
    const routing::RouteShare& share = route.hosts[host].share;
    const auto& logs = share.variables[index].logs;
    for (std::size_t number = 0; number < logs.size(); ++number) {
      const Step floor =
          std::min(frozen_[host].variables[index].floors.at(number), route::max_step);
      const ClientId& client = share.roles[logs[number].role].client;
      if (floor <= logs[number].floor) continue;
      flow_.move_writer(variable, [&] { variable.writers.begin_put(client, floor, false); });
    }
  }
}

void RouteRevocation::move_readers(std::size_t index) {
  using route::Position;
  using routing::CursorState;
  Variable& variable = variable_at(index);
  // First for all ranks, or a step that one releases would count as missed by another task.
  for_each_cursor(index, [&](Reader& reader, const ClientId& client, auto, CursorState end) {
    for (auto& [step, state] : variable.steps) {
      if (step <= Position::of(end.position).step && state.complete &&
          reader.holds(step, client.rank)) {
        variable.give(step, state, client);
      }
    }
  });
  for_each_cursor(index,
                  [&](Reader& reader, const ClientId& client, CursorState start, CursorState end) {
                    variable.update(reader, [&] {
                      if (end.position != start.position) {
                        take_steps(variable, reader, client, Position::of(start.position),
                                   Position::of(end.position));
                      }
                      reader.release(client.rank, std::max(end.released, skipped_to_[index]));
                    });
                  });
}

}  // namespace hetstage::server
