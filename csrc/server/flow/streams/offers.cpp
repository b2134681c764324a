#include "server/flow/streams/offers.hpp"

#include "base/text.hpp"
#include "server/flow/streams/loop_checks.hpp"
#include "server/flow/streams/next_step.hpp"
#include "server/flow/waits/waits.hpp"

namespace hetstage::server {
namespace {

using Kind = StepForecast::Kind;

/// The backlog of one name at which another is presumed to lack those steps: see `presume_absent`.
constexpr std::int64_t max_unmatched_bytes = 32 << 20;
constexpr std::int64_t step_record_bytes = 1 << 10;

struct Stream {
  Variable& variable;
  Reader& reader;

  bool has_complete(Step step) const {
    const StepState* state = variable.find(step);
    return state && state->complete && reader.wants(step);
  }
};

using Streams = std::vector<Stream>;

bool complete_in_all(const Streams& streams, Step step) {
  return std::ranges::all_of(streams, [&](const Stream& one) { return one.has_complete(step); });
}

/// The newest step after `after` that is complete in all streams.
std::optional<Step> newest(const Streams& streams, Step after) {
  Step step = after_all_steps;
  for (std::size_t next = 0; next < streams.size();) {
    const auto& [variable, reader] = streams[next++];
    const Step highest = std::min(step, variable.newest_complete());
    auto found = variable.steps.upper_bound(highest - highest % reader.plan().every);
    do {
      if (found == variable.steps.begin() || (--found)->first <= after) return std::nullopt;
    } while (!found->second.complete || !reader.wants(found->first));
    if (std::exchange(step, found->first) > step && next > 1) next = 0;
  }
  return step;
}

/// The newest step, unless faster ranks of the task were given an earlier one: all get the same.
std::optional<Step> choose_latest(const Streams& streams, int rank, Step after) {
  const Reader& reader = streams.front().reader;
  for (auto step = reader.offered_to_others(rank, after); step;
       step = reader.offered_to_others(rank, *step)) {
    if (complete_in_all(streams, *step)) return step;
  }
  return newest(streams, after);
}

/// Whether no more puts can come, as when the only writer left is the blocked reader itself.
bool writing_over(const FlowState& flow, const OpenRead& read) {
  return (read.wait_mode.stuck() && read.variable->writers.only(read.client)) ||
         has_no_writer_left(flow, read) || is_between_iterations(flow, read);
}

/// Whether the stream's backlog far exceeds the reader's `queue`.
bool is_overflowing(const FlowState& flow, const Stream& stream, Step step) {
  const auto& [variable, reader] = stream;
  const StepState* state = variable.find(step);
  if (variable.kept() || !reader.declared() || !state || !variable.queue_full(reader)) return false;
  const auto steps = std::ssize(variable.queue_of(reader).steps);
  const auto step_bytes = state->covered * state->type.size_bytes + step_record_bytes;
  return steps > reader.plan().queue + 1 &&
         steps > std::min(max_unmatched_bytes, flow.memory_bytes / 2) / step_bytes;
}

/// Plain puts never say that a step will not come, so `ahead` could fill the memory while the
/// reader waits for `behind`. Steps that the writers of `behind` have long passed in `ahead` are
/// therefore presumed absent, and a later put of one fails. Returns whether any were added.
bool presume_absent(FlowState& flow, const Stream& ahead, Variable& behind, Step from) {
  if (!behind.plan || behind.lags || behind.writers.has_idle_task()) return false;
  if (!is_overflowing(flow, ahead, from) || !ahead.variable.find(from)->complete) return false;
  const auto& queued = ahead.variable.queue_of(ahead.reader).steps;
  Step bound = std::min(*std::prev(queued.end(), ahead.reader.plan().queue + 1),
                        behind.writers.floor_in(ahead.variable.writers));
  // Not past a step that has been begun: a restart may discard that, and put it again.
  if (const auto begun = behind.steps.lower_bound(from); begun != behind.steps.end())
    bound = std::min(bound, begun->first);
  if (bound <= std::max(from, behind.presumed_absent)) return false;
  behind.presumed_absent = bound;
  flow.changes.variable(behind);
  return true;
}

/// Finds the first step that is complete in all streams, and advances `from` past the steps that
/// cannot be. If that step is not ready, `read` names the stream that it waits for.
StepForecast first_common(FlowState& flow, OpenRead& read, const Streams& streams, Step& from) {
  StepForecast delay;
  const auto none = streams.size();
  auto obstacle = none;
  bool is_any_over = false;
  for (std::size_t next = 0; next < streams.size();) {
    const auto& [variable, reader] = streams[next++];
    read.variable = &variable;
    const FollowOptions options{writing_over(flow, read), variable.is_fixed_by(read.client),
                                variable.plan || !read.client.outside};
    is_any_over = is_any_over || options.writing_over;
    const StepForecast forecast = first_complete(variable, reader, from, options);
    if (forecast.kind == Kind::ended || forecast.kind == Kind::hole) return forecast;
    Step possible = forecast.step;
    if (forecast.kind != Kind::ready) {
      if (obstacle == none) std::tie(delay, obstacle) = std::pair(forecast, next - 1);
      if (streams.size() == 1) break;
      for (const Stream& other : streams) {
        if (&other.variable != &variable)
          presume_absent(flow, other, streams[next - 1].variable, from);
      }
      possible = first_possible(variable, reader, from);
    }
    if (possible <= from) continue;
    from = possible;
    if (next > 1 || forecast.kind != Kind::ready) next = 0;
    obstacle = none;
  }
  if (obstacle == none) return {Kind::ready, from};
  read.variable = &streams[obstacle].variable;
  if (!is_any_over) read.delay = {from, obstacle};
  return delay;
}

/// The step that a stream waits for, if it has no step, hole or end to report.
std::optional<Step> awaited(const Stream& stream, const OpenRead& read) {
  const auto& [variable, reader] = stream;
  const Step from = read.delay->from;
  if (variable.newest_complete() >= from) return std::nullopt;
  if (read.streams().size() > 1 && first_possible(variable, reader, from) > from)
    return std::nullopt;
  const StepForecast forecast = first_complete(variable, reader, from, {});
  return forecast.kind == Kind::pending ? std::optional(forecast.step) : std::nullopt;
}

/// Whether the stream has step `from` ready, and can wait for the others without overflowing.
bool is_in_line(const FlowState& flow, const Stream& stream, Step from) {
  const StepForecast forecast = first_complete(stream.variable, stream.reader, from, {});
  return forecast.kind == Kind::ready && forecast.step == from &&
         !is_overflowing(flow, stream, from);
}

/// Moves the rank past the steps up to `last`, and counts as missed those that another name lacks.
void pass_unmatched(FlowState& flow, const Stream& stream, int rank, Step last) {
  auto& [variable, reader] = stream;
  // With `keep: all`, a dropped step is offered again once the reader has moved past it.
  const bool stays = variable.kept() && reader.lossy();
  const Step passed = std::max(reader.passed(rank), stays ? reader.unmatched_to : -1);
  if (!reader.declared() || last <= passed) return;
  for (auto next = variable.steps.upper_bound(passed);
       next != variable.steps.end() && next->first <= last; ++next) {
    variable.miss(next->first, next->second, reader, &wire::MissedSteps::unmatched);
  }
  reader.unmatched_to = std::max(reader.unmatched_to, last);
  if (!stays) variable.update(reader, [&] { stream.reader.move_on(rank, last); });
  flow.changes.rank(variable, reader.plan().task, rank);
}

/// With `share`, a task takes a new step only when all its ranks are done with the one before.
bool must_wait_for_own_ranks(const Streams& streams, Step step) {
  return std::ranges::any_of(streams, [&](const Stream& one) {
    return !one.reader.plan().share.empty() && step > one.reader.frontier() &&
           !one.reader.is_free();
  });
}

void take_from_other_copies(const Stream& stream, Step step) {
  const std::string& share = stream.reader.plan().share;
  if (share.empty()) return;
  StepState& state = *stream.variable.find(step);
  for (auto& [task, other] : stream.variable.readers) {
    if (&other == &stream.reader || other.plan().share != share) continue;
    state.account(other.task);
    if (!other.ended()) other.skip(step);
  }
}

wire::StepOffer offer(FlowState& flow, const Streams& streams, const ClientId& client, Step step) {
  const int rank = client.rank;
  for (const Stream& stream : streams) {
    auto& [variable, reader] = stream;
    variable.give(step, *variable.find(step), client);
    take_from_other_copies(stream, step);
    variable.update(reader, [&] { stream.reader.offer(rank, step); });
    flow.changes.rank(variable, reader.plan().task, rank);
    if (variable.idle_ranks_accepted && !reader.follows_latest()) {
      variable.passed_idle_ranks = std::max(variable.passed_idle_ranks, step);
    }
    // No warning for steps that the reader's own loop put in earlier turns: they were all there.
    const auto is_of_own_loop = [&](const std::string& writer) {
      return flow.task_table.take_turns(stream.reader.plan().task, writer);
    };
    if (reader.piling_up() && std::ranges::none_of(variable.writers.tasks(), is_of_own_loop)) {
      warn_of_pile_up(flow, variable, reader);
    }
  }
  return {step};
}

/// Fails the request with a message in which the index names the hole. If the rank asks again, it
/// continues after that step.
void report_hole(FlowState& flow, RequestKey key, OpenRead& read) {
  Variable& variable = *read.variable;
  Reader& reader = *variable.reader(read.client.task);
  reader.loop(read.client.rank).hole = read.step;
  if (!variable.find(read.step)) {
    if (reader.declared() && read.client.rank == reader.plan().ranks.front()) {
      reader.count_miss(&wire::MissedSteps::holes);
    }
    throw Error(
        ErrorCode::missing,
        text("step ", read.step, " of ", in_quotes(variable.label), " was cut short when ",
             "its writer left it unfinished or failed, and has not been put again. Let a ",
             "restarted writer go back to that step, and release its input only afterwards."));
  }
  StepState& state = *variable.find(read.step);
  variable.miss(read.step, state, reader, &wire::MissedSteps::holes);
  ++state.open_gets;
  read.queried = state.id;
  read.waiting = false;
  flow.mail.to_gateway(Query{.key = key,
                             .step_id = state.id,
                             .header = variable.header(read.step, state),
                             .region = resolve({}, *state.shape),
                             .coverage_query = 1});
  flow.mail.to_gateway(FailQuery{
      key,
      {ErrorCode::missing,
       text("step ", read.step, " of ", in_quotes(variable.label), " has closed with it. Make the ",
            "writers' boxes cover the shape ", to_string(*state.shape), ".")}});
}

wire::StepOffer end_stream(FlowState& flow, const OpenRead& read, const Streams& streams) {
  Variable& ended = *read.variable;
  if (const auto* failure = ended.writers.failure(after_all_steps)) {
    throw Error(ErrorCode::peer_failed,
                text(in_quotes(ended.name), " has no more steps, because ", failure->text,
                     ". See that writer's output for the cause."));
  }
  if (ended.writers.ended()) {
    ended.was_read_to_the_end = ended.was_read_to_the_end || ended.is_fixed_by(read.client);
    flow.changes.variable(ended);
    for (const auto& [variable, reader] : streams) {
      if (&variable != &ended) reader.unmatched_to = after_all_steps;
    }
  }
  return {};
}

Streams streams_of(FlowState& flow, const std::vector<Variable*>& variables,
                   const ClientId& client) {
  Streams streams;
  streams.reserve(variables.size());
  for (Variable* variable : variables) {
    Reader& reader = reader_of(flow, *variable, client);
    streams.push_back({*variable, reader});
    if (!reader.lossy() || variables.size() == 1) continue;
    reader.partners.clear();
    for (const Variable* other : variables) {
      if (other != variable) reader.partners.push_back(other->id);
    }
  }
  return streams;
}

}  // namespace

Reader& reader_of(FlowState& flow, Variable& variable, const ClientId& client) {
  Task& task = flow.running_task(client);
  Reader* reader = variable.reader(client.task);
  if (!reader) {
    wire::ReaderPlan plan{.task = client.task};
    for (const auto& [rank, sessions] : task.live) plan.ranks.push_back(rank);
    reader = &variable.readers.try_emplace(client.task, std::move(plan), task.state.number, false)
                  .first->second;
    task.roles.insert(&variable);
  }
  if (reader->has(client.rank)) return *reader;
  throw Error(ErrorCode::workflow,
              text(describe(client), " is not among the `ranks` that read ",
                   in_quotes(variable.name), ". Add it there, or read only on those."));
}

bool has_no_writer_left(const FlowState& flow, const OpenRead& read) {
  const Variable& variable = *read.variable;
  if (variable.plan || variable.external) return false;
  if (variable.run.empty() && !flow.catalog.find_run({})) return false;
  for (const auto& [name, task] : flow.task_table.tasks()) {
    if (task.ended() || name == read.client.task) continue;
    if (task.state.outside ? variable.writers.knows(name)
                           : task.state.run == variable.run &&
                                 !flow.task_table.comes_after(name, read.client.task)) {
      return false;
    }
  }
  return read.wait_mode.stuck() && (read.client.outside || is_blocked(flow, read.client.task));
}

bool is_between_iterations(const FlowState& flow, const OpenRead& read) {
  const std::string& reader = read.client.task;
  if (!flow.task_table.take_turns(reader, reader)) return false;
  const TaskSet writers = read.variable->writers.tasks();
  // If the task is itself a writer, its other ranks may still put.
  return !writers.empty() && std::ranges::all_of(writers, [&](const std::string& writer) {
    return flow.task_table.take_turns(reader, writer) &&
           (writer == reader ? read.is_steps() : !flow.task_table.find(writer)->state.started);
  });
}

void check_next(const wire::NextStep& next) {
  if (next.names.empty()) throw Error(ErrorCode::invalid, "name at least one variable.");
  if (next.after != before_all_steps) check_step(next.after);
}

void move_on(FlowState& flow, const std::vector<Variable*>& variables, const ClientId& client,
             const wire::NextStep& next) {
  const Streams streams = streams_of(flow, variables, client);
  Step after = next.after;
  for (const auto& [variable, reader] : streams) {
    reader.follow_latest(next.latest, variable.kept());
    check_loop(variable, reader, client, next);
    if (!variable.kept()) after = std::max(after, reader.loop(client.rank).hole);
  }
  for (const Stream& stream : streams) {
    auto& [variable, reader] = stream;
    flow.move_reader(variable, reader, client, [&] { stream.reader.move_on(client.rank, after); });
    flow.must_recheck_reads =
        flow.must_recheck_reads || (!reader.plan().share.empty() && reader.is_free());
  }
}

std::optional<wire::StepOffer> offer_next(FlowState& flow, RequestKey key, OpenRead& read,
                                          const wire::NextStep& next) {
  const ClientId& client = read.client;
  const Streams streams = streams_of(flow, read.streams(), client);
  Step after = next.after;
  bool latest = next.latest;
  for (const auto& [variable, reader] : streams) {
    after = std::max(after, reader.loop(client.rank).hole);
    if (reader.declared()) {
      after = std::max(after,
                       variable.kept() ? reader.resumed(client.rank) : reader.passed(client.rank));
    }
    latest = latest || reader.plan().latest;
  }
  for (const auto& [variable, reader] : streams) {
    if (reader.declared() || variable.kept() || client.outside) continue;
    flow.warn(client.task, text("undeclared ", variable.label, " in ", client.task),
              text("task ", in_quotes(client.task), " reads ", in_quotes(variable.label),
                   " without naming it in `reads`, so no step waits for it. Add it there."));
    if (!latest) check_nothing_freed(variable, reader, std::max(after, reader.passed(client.rank)));
  }
  if (latest) {
    if (const auto step = choose_latest(streams, client.rank, after)) {
      return offer(flow, streams, client, *step);
    }
  }
  Step from = after + 1;
  const StepForecast forecast = first_common(flow, read, streams, from);
  if (streams.size() > 1) {
    for (const Stream& stream : streams) pass_unmatched(flow, stream, client.rank, from - 1);
  }
  Variable& variable = *read.variable;
  read.step = forecast.step;
  switch (forecast.kind) {
    case Kind::ready:
      if (must_wait_for_own_ranks(streams, forecast.step)) break;
      return offer(flow, streams, client, forecast.step);
    case Kind::hole:
      report_hole(flow, key, read);
      break;
    case Kind::ended:
      return end_stream(flow, read, streams);
    case Kind::idle_ranks:
      if (!std::exchange(variable.idle_ranks_noticed, true)) flow.mail.post(SetAlarm{variable.id});
      break;
    case Kind::pending:
      break;
  }
  return std::nullopt;
}

void note_end_of_loop(FlowState& flow, const OpenRead& read, const wire::NextStep& next) {
  // A task may go on to put more of its own variable, and then read that.
  const Writers& writers = read.variable->writers;
  if (!writers.ended() && writers.knows(read.client.task)) return;
  for (Variable* variable : read.streams()) {
    Reader::Loop& loop = reader_of(flow, *variable, read.client).loop(read.client.rank);
    if (loop.after >= 0) loop.ended_names = next.names;
  }
}

void warn_if_never_put(FlowState& flow, const OpenRead& read) {
  const Variable& ended = *read.variable;
  if (ended.ever_put() || read.client.outside || is_between_iterations(flow, read)) return;
  flow.warn(
      read.client.task, "never put " + ended.name,
      text("task ", in_quotes(read.client.task), " waited for steps of ", in_quotes(ended.name),
           " and got none, as none was put for it. Check the name on both sides."));
}

bool is_still_delayed(const FlowState& flow, OpenRead& read) {
  if (!read.delay) return false;
  OpenRead::Delay& delay = *read.delay;
  for (Variable* variable : flow.progressed) {
    Reader* reader = variable == read.variable ? nullptr : variable->reader(read.client.task);
    if (!reader || read.streams().size() == 1) continue;
    const Stream other{*variable, *reader};
    if (!awaited(other, read) && !is_in_line(flow, other, delay.from)) return false;
  }
  for (auto index = delay.obstacle; index < read.streams().size(); ++index) {
    Variable& variable = *read.streams()[index];
    Reader* reader = variable.reader(read.client.task);
    if (!reader) return false;
    if (const auto step = awaited({variable, *reader}, read)) {
      if (read.streams().size() == 1) return *step == read.step;
      std::tie(read.variable, read.step, delay.obstacle) = std::tuple(&variable, *step, index);
      return true;
    }
    if (!is_in_line(flow, {variable, *reader}, delay.from)) return false;
  }
  return false;
}

wire::StepOffer offer_latest(FlowState& flow, const std::vector<Variable*>& variables,
                             const ClientId& client) {
  const Streams streams = streams_of(flow, variables, client);
  Step after = before_all_steps;
  for (const auto& [variable, reader] : streams) {
    if (reader.declared() && !variable.kept() && variable.plan->keep_last == 0)
      after = std::max(after, reader.released(client.rank));
  }
  const auto step = newest(streams, after);
  if (!step) return {};
  for (const Stream& stream : streams) {
    auto& [variable, reader] = stream;
    variable.update(reader, [&] { stream.reader.take_latest(client.rank, *step); });
    flow.changes.rank(variable, client.task, client.rank);
    warn_of_pile_up(flow, variable, reader);
  }
  return {step};
}

void warn_of_pile_up(FlowState& flow, const Variable& variable, const Reader& reader) {
  if (variable.kept() || !reader.declared() || !reader.piling_up()) return;
  const std::string& task = reader.plan().task;
  flow.warn(
      task, text("pile-up of ", variable.name, " in ", task),
      text("steps of ", in_quotes(variable.name), " pile up, because not every rank of ",
           in_quotes(task), " releases them. Read them through `steps`, or set `window` in ",
           "its `reads`, or after `get_async` call `release`; if only some of its ranks read, name "
           "them in `ranks`; if they drift ",
           "apart, add a barrier."));
}

}  // namespace hetstage::server
