#include "server/routes/route_replay.hpp"

namespace hetstage::server {
namespace {

class RouteReplay {
 public:
  RouteReplay(Route& route, FlowState& flow, ReplayTarget& target)
      : route_(route), flow_(flow), target_(target), frozen_(route.variables.size()) {}

  ReplayResult run() {
    freeze();
    for (std::size_t variable = 0; variable < frozen_.size(); ++variable) skip_released(variable);
    std::ranges::stable_sort(
        puts_, {}, [](const LoggedPut& put) { return std::pair(put.entry.time, put.entry.step); });
    for (const LoggedPut& put : puts_) replay_put(put);
    for (std::size_t role = 0; role < route_.roles.size(); ++role) close_steps(role);
    for (std::size_t variable = 0; variable < frozen_.size(); ++variable) {
      move_writers(variable);
      move_readers(variable);
    }
    return std::move(result_);
  }

 private:
  using State = route::Position::State;

  struct FrozenLog {
    std::int64_t entries = 0;
    Step floor = 0;
  };
  struct FrozenCursor {
    route::Position position;
    Step released = 0;
  };
  struct FrozenVariable {
    std::vector<FrozenLog> logs;
    std::vector<std::vector<FrozenCursor>> queues;
    Step skipped_to = before_all_steps;
  };
  struct LoggedPut {
    route::Entry entry;
    route::Geometry geometry;
    std::size_t variable = 0;
    std::size_t log = 0;
  };

  Variable& variable_at(std::size_t index) { return route_.variables[index].history->variable; }

  // In any order: each call on the route has either failed, or is among the frozen values.
  void freeze() {
    for (const Route::Role& role : route_.roles) {
      closed_.push_back(role.plan.writes ? route_.arena.at<route::Watermark>(role.closed).freeze()
                                         : 0);
    }
    for (std::size_t index = 0; index < frozen_.size(); ++index) {
      const wire::VariableRoute& plan = route_.plan.variables[index];
      for (std::size_t number = 0; number < plan.logs.size(); ++number) {
        const route::Log log = route_.log(index, number);
        frozen_[index].logs.push_back({log.head().freeze(), log.floor().freeze()});
      }
      for (const wire::QueuePlan& queue : plan.queues) {
        auto& cursors = frozen_[index].queues.emplace_back();
        for (const auto offset : queue.cursors) {
          route::Cursor& cursor = route_.cursor(offset);
          cursors.push_back(
              {route::Position::of(cursor.position.freeze()), cursor.released.freeze()});
        }
      }
    }
  }

  /// Also collects the puts that follow.
  void skip_released(std::size_t index) {
    FrozenVariable& frozen = frozen_[index];
    Variable& variable = variable_at(index);
    VariableHistory& history = *route_.variables[index].history;
    Step newest = variable.newest_complete();
    for (std::size_t number = 0; number < frozen.logs.size(); ++number) {
      const route::Log log = route_.log(index, number);
      auto& entries = frozen.logs[number].entries;
      if (entries < route_.starts[index].entries[number] || !log.ends_at(entries)) {
        entries = 0;
        lose_log(index, number);
      }
      if (entries > 0) newest = std::max(newest, log.entry(entries - 1).step);
    }
    history.newest_step = std::max(history.newest_step, newest);
    history.forget_puts();

    Step released = newest;
    for (auto& cursors : frozen.queues) {
      for (FrozenCursor& cursor : cursors) {
        cursor.released = std::clamp(cursor.released, before_all_steps, newest);
        released = std::min(released, cursor.released);
      }
    }
    // The newest of those steps stays in the logs, as a late put may have to be compared with it.
    frozen.skipped_to = released - 1;
    LogTotals skipped;
    bool skips_unknown_steps = false;
    for (std::size_t number = 0; number < frozen.logs.size(); ++number) {
      const route::Log log = route_.log(index, number);
      const auto count = frozen.logs[number].entries;
      const auto known = route_.starts[index].entries[number];
      const auto first = log.first_after(frozen.skipped_to, count);
      const auto [steps, bytes] = totals_before(log, first, count);
      if (number == 0) skipped.steps = steps;
      skipped.bytes = std::min(skipped.bytes + bytes, max_extent);
      skips_unknown_steps |= first > known;
      result_.steps = std::max(result_.steps, totals_before(log, count, count).steps);
      collect_puts(index, number, std::max(first, known), count);
    }
    if (!skips_unknown_steps) return;
    const Step floor = std::ranges::min(route_.starts[index].floors);
    variable.skip({floor, frozen.skipped_to}, skipped.steps, skipped.bytes);
    note_put_steps(index, floor, skipped.steps);
  }

  /// So that a restarted writer's repeats of the skipped steps are known for what they are.
  void note_put_steps(std::size_t index, Step floor, std::int64_t skipped) {
    StepSet& steps = variable_at(index).put_steps;
    const route::Log log = route_.log(index, 0);
    const Step stride = log.plan().stride;
    const auto count = frozen_[index].logs[0].entries;
    if (stride == 0 || count == 0) return steps.forget_through(frozen_[index].skipped_to);
    const route::Entry newest = log.entry(count - 1);
    if (!log.is_intact(newest, count - 1) || newest.steps_before > newest.step / stride) return;
    const Step first = newest.step - newest.steps_before * stride;
    const auto known = std::max<Step>(floor - first, 0) / stride;
    steps.insert({first + known * stride,
                  first + (std::min(skipped, newest.steps_before + 1) - 1) * stride, stride});
  }

  void collect_puts(std::size_t variable, std::size_t number, std::int64_t first,
                    std::int64_t end) {
    const route::Log log = route_.log(variable, number);
    const auto element_bytes = route_.plan.variables[variable].type.size_bytes;
    for (auto index = first; index < end; ++index) {
      const route::Entry entry = log.entry(index);
      const auto words = log.geometry(index);
      auto geometry =
          route::Geometry::parse(std::vector(words.begin(), words.end()), element_bytes);
      if (!log.is_intact(entry, index) || !geometry ||
          geometry->box.volume() * element_bytes != entry.size_bytes) {
        return lose_log(variable, number);
      }
      puts_.push_back({entry, std::move(*geometry), variable, number});
    }
  }

  void replay_put(const LoggedPut& logged) {
    const auto& [entry, geometry, variable, number] = logged;
    const wire::VariableRoute& plan = route_.plan.variables[variable];
    const route::Log log = route_.log(variable, number);
    const auto role = route_.variables[variable].writers[number];
    Route::Tenant& tenant = route_.tenants[role];
    if (tenant.transaction != entry.transaction) end_transaction(role);
    std::tie(tenant.transaction, tenant.transaction_step) = std::tie(entry.transaction, entry.step);
    execute(role, entry.step,
            wire::Put{.header = {plan.name, entry.step, plan.type, geometry.shape},
                      .box = geometry.box,
                      .order = geometry.order,
                      .attrs = std::string(log.attrs(entry)),
                      .data = std::string(reinterpret_cast<const char*>(log.elements(entry)),
                                          entry.size_bytes),
                      .transaction = entry.transaction});
  }

  /// Commits the rank's transaction, if it has closed that step. Otherwise it is still in the
  /// block.
  void end_transaction(std::size_t role) {
    Route::Tenant& tenant = route_.tenants[role];
    if (tenant.transaction == 0 || tenant.transaction_step > closed_[role]) return;
    end_step(role, std::exchange(tenant.transaction, 0), tenant.transaction_step);
  }

  void close_steps(std::size_t role) {
    if (!route_.roles[role].plan.writes) return;
    end_transaction(role);
    const Route::Tenant& tenant = route_.tenants[role];
    // Clients' transactions have odd numbers.
    if (closed_[role] > tenant.closed) end_step(role, 2, closed_[role]);
  }

  void end_step(std::size_t role, wire::TransactionId transaction, Step step) {
    const wire::RouteRole& plan = route_.roles[role].plan;
    wire::EndStep end{transaction, step};
    if (!plan.closes_all) {
      end.names.emplace();
      for (const auto& part : plan.parts)
        end.names->push_back(route_.plan.variables[part.variable].name);
    }
    route_.tenants[role].closed = step;
    execute(role, step, std::move(end));
  }

  /// Past their last puts that no reader wanted.
  void move_writers(std::size_t index) {
    Variable& variable = variable_at(index);
    for (std::size_t number = 0; number < frozen_[index].logs.size(); ++number) {
      const Step floor = std::min(frozen_[index].logs[number].floor, route::max_step);
      const ClientId& client = route_.roles[route_.variables[index].writers[number]].client;
      if (floor <= route_.starts[index].floors[number]) continue;
      flow_.move_writer(variable, [&] { variable.writers.begin_put(client, floor, false); });
    }
  }

  void move_readers(std::size_t index) {
    Variable& variable = variable_at(index);
    // First for all ranks, or a step that one releases would count as missed by another task.
    for_each_cursor(
        index, [&](Reader& reader, const ClientId& client, const FrozenCursor& cursor, auto) {
          for (auto& [step, state] : variable.steps) {
            if (step <= cursor.position.step && state.complete && reader.holds(step, client.rank)) {
              variable.give(step, state, client);
            }
          }
        });
    for_each_cursor(index, [&](Reader& reader, const ClientId& client, const FrozenCursor& cursor,
                               route::Position start) {
      variable.update(reader, [&] {
        if (cursor.position != start) take_steps(variable, reader, client, start, cursor.position);
        reader.release(client.rank, std::max(cursor.released, frozen_[index].skipped_to));
      });
    });
  }

  static void take_steps(const Variable& variable, Reader& reader, const ClientId& client,
                         route::Position start, route::Position end) {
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

  template <class Visit>
  void for_each_cursor(std::size_t index, const Visit& visit) {
    const auto& queues = route_.plan.variables[index].queues;
    for (std::size_t queue = 0; queue < queues.size(); ++queue) {
      Reader& reader = *variable_at(index).reader(queues[queue].reader.task);
      const auto& roles = route_.variables[index].readers[queue];
      for (std::size_t rank = 0; rank < roles.size(); ++rank) {
        visit(reader, route_.roles[roles[rank]].client, frozen_[index].queues[queue][rank],
              route_.starts[index].positions[queue][rank]);
      }
    }
  }

  void execute(std::size_t role, Step step, wire::Request request) {
    const auto session = route_.tenants[role].session;
    if (!session) return;  // Only another rank's stray write can have moved its watermarks.
    if (auto failure = target_.replay(*session, route_.roles[role].client, std::move(request))) {
      lose(role, step, std::move(*failure));
    }
  }

  void lose_log(std::size_t variable, std::size_t number) {
    lose(route_.variables[variable].writers[number], route_.starts[variable].floors[number],
         {ErrorCode::invalid,
          text("its log of ", in_quotes(variable_at(variable).name), " in shared memory has been ",
               "overwritten. Look for a stray write in the programs that use the variable.")});
  }

  /// The put has returned long ago. So the rank hears of it with its next one, and readers fail
  /// where they would otherwise wait for the step, or end without it.
  void lose(std::size_t role, Step step, wire::Failure failure) {
    const auto& [client, plan, closed] = route_.roles[role];
    for (const wire::RoutePart& part : plan.parts) {
      variable_at(part.variable)
          .writers.lose(step, text("a put of ", describe(client), " was lost"));
    }
    flow_.must_recheck_reads = true;
    failure.message =
        text("an earlier put, of step ", step, " or later, was lost: ", failure.message);
    if (const auto session = route_.tenants[role].session)
      result_.failures.try_emplace(*session, std::move(failure));
  }

  Route& route_;
  FlowState& flow_;
  ReplayTarget& target_;
  std::vector<FrozenVariable> frozen_;
  std::vector<Step> closed_;  ///< For each role.
  std::vector<LoggedPut> puts_;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay_route(Route& route, FlowState& flow, ReplayTarget& target) {
  return RouteReplay(route, flow, target).run();
}

}  // namespace hetstage::server
