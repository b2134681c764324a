#include "server/flow/streams/arrivals.hpp"

#include "base/text.hpp"
#include "server/flow/streams/offers.hpp"

namespace hetstage::server {
namespace {

using StreamState = ArrivalLoop::Stream::State;

void check_is_no_dataset(const FlowState& flow, const Variable& variable) {
  for (const FileStream& files : flow.file_streams) {
    if (variable.plan || files.run != variable.run || !files.file_of(variable.label)) continue;
    throw Error(ErrorCode::invalid, text(in_quotes(variable.label), " is in a staged HDF5 file. ",
                                         "Follow it with `steps`."));
  }
}

ArrivalLoops::Pointer begin_loop(FlowState& flow, Task& task,
                                 const From<wire::NextArrivals>& request) {
  const ClientId& client = request.client;
  std::vector<ArrivalLoop::Stream> streams;
  for (const wire::NextStep& next : request.body.streams) {
    check_next(next);
    auto& variables = streams.emplace_back(ArrivalLoop::Stream{next}).variables;
    for (const std::string& name : next.names) {
      Variable& variable = flow.catalog.to_follow(task, client.rank, name, next.after < 0);
      check_is_no_dataset(flow, variable);
      reader_of(flow, variable, client).is_in_arrivals = true;
      variables.push_back(&variable);
    }
  }
  return flow.arrivals.add(request.key.session, request.body.loop, std::move(streams));
}

/// Whether nothing can happen to the variable before `FlowState::note_start_or_end` is called.
bool awaits_first_job(const FlowState& flow, const Variable& variable) {
  if (!variable.plan || !variable.steps.empty()) return false;
  return std::ranges::all_of(variable.plan->writers, [&](const wire::WriterPlan& writer) {
    const Task* task = flow.task_table.find(writer.task);
    return task && !task->state.started && !task->ended() && task->plan().loop.empty();
  });
}

void aim(OpenRead& read, const ArrivalLoop::Stream& stream) {
  read.request->streams = stream.variables;
  read.variable = stream.awaited ? stream.awaited : stream.variables.front();
  read.step = stream.step;
}

/// The stream's next step. If it has none, it is set aside, unless a hole is being reported.
std::optional<Step> try_stream(FlowState& flow, RequestKey key, OpenRead& read,
                               ArrivalLoop::Stream& stream) {
  ArrivalLoop& loop = *read.arrivals;
  aim(read, stream);
  std::optional<wire::StepOffer> offer;
  try {
    offer = offer_next(flow, key, read, stream.next);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::peer_failed) throw;
    if (!loop.failure) loop.failure = {error.code(), error.what()};
    offer.emplace();
  }
  read.delay.reset();
  std::tie(stream.awaited, stream.step) = std::pair(read.variable, read.step);
  if (read.queried) return std::nullopt;
  if (offer && offer->step) return offer->step;
  const auto is_unstarted = [&](const Variable* one) { return awaits_first_job(flow, *one); };
  loop.set_aside(offer                                                 ? StreamState::ended
                 : std::ranges::all_of(stream.variables, is_unstarted) ? StreamState::unstarted
                                                                       : StreamState::waiting);
  return std::nullopt;
}

void end_arrivals(FlowState& flow, OpenRead& read) {
  bool has_had_any = false;
  for (const ArrivalLoop::Stream& stream : read.arrivals->streams()) {
    aim(read, stream);
    has_had_any = has_had_any || read.variable->ever_put();
    note_end_of_loop(flow, read, stream.next);
    for (const std::string& name : stream.next.names)
      flow.catalog.end_pass(flow.task_table.at(read.client.task), read.client.rank, name);
  }
  // Some members of an ensemble may well have had nothing to put.
  if (!has_had_any) warn_if_never_put(flow, read);
}

}  // namespace

ArrivalLoops::Pointer move_on(FlowState& flow, const From<wire::NextArrivals>& request) {
  const auto& [key, client, next] = request;
  Task& task = flow.running_task(key, client);
  auto loop = flow.arrivals.find(key.session, next.loop);
  if (loop && loop->request) {
    throw Error(ErrorCode::invalid, "another thread waits in this loop. Iterate in one at a time.");
  }
  if (!next.streams.empty()) loop = begin_loop(flow, task, request);
  if (!loop) return nullptr;
  for (const auto& [name, step] : next.done) {
    check_step(step);
    ArrivalLoop::Stream& stream = loop->named(name);
    stream.next.after = step;
    if (stream.state == StreamState::taken) continue;
    move_on(flow, stream.variables, client, stream.next);  // Another rank has chosen it.
    loop->wake(stream);
  }
  for (const ArrivalLoop::Stream* stream : loop->taken())
    move_on(flow, stream->variables, client, stream->next);
  // Some streams end only for a reader that can do nothing else.
  if (std::exchange(loop->was_stuck, next.wait_mode.stuck()) < next.wait_mode.stuck())
    loop->wake_waiting();
  return loop;
}

std::optional<wire::Arrivals> offer_arrivals(FlowState& flow, RequestKey key, OpenRead& read,
                                             const wire::NextArrivals& request) {
  ArrivalLoop& loop = *read.arrivals;
  wire::Arrivals arrivals;
  loop.wake_taken();
  while (loop.has_due() && std::ssize(arrivals.ready) < request.most) {
    ArrivalLoop::Stream& stream = loop.take();
    const auto step = try_stream(flow, key, read, stream);
    if (read.queried) return std::nullopt;  // The steps so far are offered again after the hole.
    if (step) arrivals.ready.push_back({stream.next.names.front(), *step});
  }
  if (!arrivals.ready.empty() || request.most <= 0) return arrivals;
  if (loop.failure) throw Error(loop.failure->code, loop.failure->message);
  if (const ArrivalLoop::Stream* pending = loop.first_pending()) {
    aim(read, *pending);
    return std::nullopt;
  }
  end_arrivals(flow, read);
  flow.arrivals.forget(key.session, request.loop);
  return arrivals;
}

}  // namespace hetstage::server
