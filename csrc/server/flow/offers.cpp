#include "server/flow/offers.hpp"

#include "server/flow/waits.hpp"
#include "wire/text.hpp"

namespace hetstage::server {
namespace {

using Kind = Prospect::Kind;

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

std::optional<Step> newest(const Streams& streams, Step after) {
  const auto& steps = streams.front().variable.steps;
  for (auto next = steps.rbegin(); next != steps.rend() && next->first > after; ++next) {
    if (complete_in_all(streams, next->first)) return next->first;
  }
  return std::nullopt;
}

/// The newest step, unless the task's faster ranks have already chosen for this one.
std::optional<Step> choose_latest(const Streams& streams, int rank, Step after) {
  const Reader& reader = streams.front().reader;
  for (auto step = reader.offered_to_others(rank, after); step;
       step = reader.offered_to_others(rank, *step)) {
    if (complete_in_all(streams, *step)) return step;
  }
  return newest(streams, after);
}

/// Nothing can come if the only writer left is the one who waits, with no other thread to put.
bool writing_over(const Ledger& ledger, const OpenRead& read) {
  return (read.patience.stuck() && read.variable->writers.only(read.who)) ||
         is_deserted(ledger, read) || is_between_turns(ledger, read);
}

/// Leapfrogs to the first step after `after` that is complete in all streams. If that is not ready,
/// `read` names the stream that is in the way.
Prospect first_common(Ledger& ledger, OpenRead& read, const Streams& streams, Step after) {
  Step from = after + 1;
  Prospect delay;
  const auto none = streams.size();
  auto obstacle = none;
  bool is_any_over = false;
  for (std::size_t next = 0; next < streams.size();) {
    const auto& [variable, reader] = streams[next++];
    read.variable = &variable;
    const bool is_over = writing_over(ledger, read);
    is_any_over = is_any_over || is_over;
    const Prospect prospect = variable.first_complete(from, reader, is_over);
    if (prospect.incomplete && variable.plan) {
      ledger.warn(
          read.who.task, "hole in " + variable.name,
          text("step ", *prospect.incomplete, " of ", in_quotes(variable.name), " has a ",
               "hole, so `steps` passes over it. Make the writers' boxes cover the shape."));
    }
    if (prospect.kind == Kind::ended) return prospect;
    if (prospect.kind != Kind::ready) {
      if (obstacle == none) std::tie(delay, obstacle) = std::pair(prospect, next - 1);
    } else if (prospect.step > from) {
      from = prospect.step;
      if (next > 1) next = 0;
      obstacle = none;
    }
  }
  if (obstacle == none) return {Kind::ready, from};
  read.variable = &streams[obstacle].variable;
  if (!is_any_over) read.delay = {after, from, obstacle};
  return delay;
}

/// The step that a stream waits for, if it has nothing at all to offer or to remark on.
std::optional<Step> awaited(const Stream& stream, const OpenRead::Delay& delay) {
  const auto& [variable, reader] = stream;
  const auto later =
      std::ranges::subrange(variable.steps.upper_bound(delay.after), variable.steps.end());
  if (std::ranges::any_of(later | std::views::values, &StepState::complete)) return std::nullopt;
  const Prospect prospect = variable.first_complete(delay.from, reader, false);
  if (prospect.kind != Kind::pending || prospect.incomplete) return std::nullopt;
  return prospect.step;
}

/// Whether it has just the step ready that the others are asked for.
bool is_in_line(const Stream& stream, const OpenRead::Delay& delay) {
  const Prospect prospect = stream.variable.first_complete(delay.after + 1, stream.reader, false);
  return prospect.kind == Kind::ready && prospect.step == delay.from && !prospect.incomplete;
}

/// A copy takes a shared step only when all its ranks are done with the one before.
bool must_wait_for_own_ranks(const Streams& streams, Step step) {
  return std::ranges::any_of(streams, [&](const Stream& one) {
    return !one.reader.plan().share.empty() && step > one.reader.frontier() &&
           !one.reader.is_free();
  });
}

void take_from_other_copies(const Stream& stream, Step step) {
  const std::string& share = stream.reader.plan().share;
  if (share.empty()) return;
  for (auto& [task, other] : stream.variable.readers) {
    if (&other != &stream.reader && other.plan().share == share && !other.ended()) other.skip(step);
  }
}

std::optional<Step> following(const Streams& streams, Step step) {
  const auto& [variable, reader] = streams.front();
  if (streams.size() > 1 || !reader.declared() || reader.selective()) return std::nullopt;
  const Prospect next = variable.first_complete(step + 1, reader, false);
  if (next.kind != Kind::ready || !variable.closed(next.step)) return std::nullopt;
  const StepState& state = *variable.find(next.step);
  if (product(*state.final_shape()) > wire::max_inline_bytes / state.type.size_bytes)
    return std::nullopt;
  return next.step;
}

wire::Offer offer(Ledger& ledger, const Streams& streams, int rank, Step step) {
  for (const Stream& stream : streams) {
    auto& [variable, reader] = stream;
    variable.update(reader, [&] { stream.reader.offer(rank, step); });
    take_from_other_copies(stream, step);
    ledger.changes.rank(variable, reader.plan().task, rank);
    if (variable.silence_accepted) {
      variable.passed_in_silence = std::max(variable.passed_in_silence, step);
    }
    // What the reader's own loop has put was there before it began, however its ranks drift apart.
    const auto is_of_own_loop = [&](const std::string& writer) {
      return ledger.roster.take_turns(stream.reader.plan().task, writer);
    };
    if (reader.piling_up() && std::ranges::none_of(variable.writers.tasks(), is_of_own_loop)) {
      warn_of_pile_up(ledger, variable, reader);
    }
  }
  return {step, following(streams, step)};
}

}  // namespace

Reader& reader_of(Ledger& ledger, Variable& variable, const Who& who) {
  Task& task = ledger.running_task(who);
  Reader* reader = variable.reader(who.task);
  if (!reader) {
    wire::ReaderPlan plan{.task = who.task};
    for (const auto& [rank, sessions] : task.live) plan.ranks.push_back(rank);
    reader = &variable.readers.try_emplace(who.task, std::move(plan), false).first->second;
    task.roles.insert(&variable);
  }
  if (reader->has(who.rank)) return *reader;
  throw Error(ErrorCode::workflow,
              text(describe(who), " is not among the `ranks` that read ", in_quotes(variable.name),
                   ". Add it there, or read only on those."));
}

bool is_deserted(const Ledger& ledger, const OpenRead& read) {
  const Variable& variable = *read.variable;
  if (variable.plan || variable.external) return false;
  if (variable.run.empty() && !ledger.catalog.find_run({})) return false;
  for (const auto& [name, task] : ledger.roster.tasks()) {
    if (task.ended() || name == read.who.task) continue;
    if (task.state.outside
            ? variable.writers.knows(name)
            : task.state.run == variable.run && !ledger.roster.comes_after(name, read.who.task)) {
      return false;
    }
  }
  return read.who.outside ? read.patience.stuck() : is_blocked(ledger, read.who.task);
}

bool is_between_turns(const Ledger& ledger, const OpenRead& read) {
  const std::string& reader = read.who.task;
  if (!ledger.roster.take_turns(reader, reader)) return false;
  const TaskSet writers = read.variable->writers.tasks();
  // What a task puts itself may still come from its other ranks.
  return !writers.empty() && std::ranges::all_of(writers, [&](const std::string& writer) {
    return ledger.roster.take_turns(reader, writer) &&
           (writer == reader ? read.is_steps() : !ledger.roster.find(writer)->state.started);
  });
}

std::optional<wire::Offer> offer_next(Ledger& ledger, OpenRead& read, const wire::Next& next) {
  const int rank = read.who.rank;
  Streams streams;
  Step after = next.after;
  bool latest = next.latest;
  for (Variable* stream : read.streams()) {
    Variable& variable = *stream;
    const std::string& name = variable.label;
    Reader& reader = reader_of(ledger, variable, read.who);
    streams.push_back({variable, reader});
    if (!reader.declared() && !variable.kept() && !read.who.outside) {
      ledger.warn(
          read.who.task, text("undeclared ", name, " in ", read.who.task),
          text("task ", in_quotes(read.who.task), " reads ", in_quotes(name), " without naming it ",
               "in `reads`, so it misses steps whenever the writer is quicker. Add it there."));
    }
    if (reader.declared()) {
      after = std::max(after, variable.kept() ? reader.resumed(rank) : reader.released(rank));
    }
    latest = latest || reader.plan().latest;
  }
  if (latest) {
    if (const auto step = choose_latest(streams, rank, after)) {
      return offer(ledger, streams, rank, *step);
    }
  }
  const Prospect prospect = first_common(ledger, read, streams, after);
  Variable& variable = *read.variable;
  read.step = prospect.step;
  switch (prospect.kind) {
    case Kind::ready:
      if (must_wait_for_own_ranks(streams, prospect.step)) break;
      return offer(ledger, streams, rank, prospect.step);
    case Kind::ended:
      if (const auto* failure = variable.writers.failure(after_all_steps)) {
        throw Error(ErrorCode::peer_failed,
                    text(in_quotes(variable.name), " has no more steps, because ", failure->text,
                         ". See that writer's output for the cause."));
      }
      if (!variable.ever_put() && !read.who.outside && !is_between_turns(ledger, read)) {
        ledger.warn(read.who.task, "never put " + variable.name,
                    text("task ", in_quotes(read.who.task), " waited for steps of ",
                         in_quotes(variable.name),
                         " and got none, as none was put for it. Check the name on both sides."));
      }
      return wire::Offer{};
    case Kind::silent:
      if (!std::exchange(variable.silence_noticed, true)) ledger.mail.post(SetAlarm{variable.id});
      break;
    case Kind::pending:
      break;
  }
  return std::nullopt;
}

bool is_still_delayed(OpenRead& read, const std::vector<Variable*>& stirred) {
  if (!read.delay) return false;
  OpenRead::Delay& delay = *read.delay;
  for (Variable* variable : stirred) {
    Reader* reader = variable == read.variable ? nullptr : variable->reader(read.who.task);
    if (!reader || read.streams().size() == 1) continue;
    const Stream other{*variable, *reader};
    if (!awaited(other, delay) && !is_in_line(other, delay)) return false;
  }
  for (auto index = delay.obstacle; index < read.streams().size(); ++index) {
    Variable& variable = *read.streams()[index];
    Reader* reader = variable.reader(read.who.task);
    if (!reader) return false;
    if (const auto step = awaited({variable, *reader}, delay)) {
      if (read.streams().size() == 1) return *step == read.step;
      std::tie(read.variable, read.step, delay.obstacle) = std::tuple(&variable, *step, index);
      return true;
    }
    if (!is_in_line({variable, *reader}, delay)) return false;
  }
  return false;
}

wire::Offer offer_latest(Ledger& ledger, Variable& variable, const Who& who) {
  Reader& reader = reader_of(ledger, variable, who);
  const bool releases = reader.declared() && !variable.kept();
  const auto step =
      newest({{variable, reader}}, releases ? reader.released(who.rank) : before_all_steps);
  if (!step) return {};
  // The step must outlast the get that follows. One that nobody declares is held until the next.
  variable.update(reader, [&] {
    reader.ask(who.rank, *step);
    if (!reader.declared()) reader.release(who.rank, *step - 1);
  });
  ledger.changes.rank(variable, who.task, who.rank);
  warn_of_pile_up(ledger, variable, reader);
  return {step};
}

void warn_of_pile_up(Ledger& ledger, const Variable& variable, const Reader& reader) {
  if (variable.kept() || !reader.declared() || !reader.piling_up()) return;
  const std::string& task = reader.plan().task;
  ledger.warn(
      task, text("pile-up of ", variable.name, " in ", task),
      text("steps of ", in_quotes(variable.name), " pile up, because not every rank of ",
           in_quotes(task), " releases them. Read them through `steps`, or set `window` in ",
           "its `reads`; if only some of its ranks read, name them in `ranks`; if they drift ",
           "apart, add a barrier."));
}

}  // namespace hetstage::server
