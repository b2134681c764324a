#include "server/flow/streams/read_control.hpp"

#include "base/text.hpp"
#include "server/flow/streams/arrivals.hpp"
#include "server/flow/streams/get_checks.hpp"
#include "server/flow/streams/local_blocks.hpp"
#include "server/flow/streams/offers.hpp"
#include "wire/form_check.hpp"

namespace hetstage::server {
namespace {

/// Leaves a get waiting in flow control, and returns false. Throws Error if it has timed out.
bool wait(OpenRead& read) {
  if (read.expired) throw Error(ErrorCode::timeout, timeout_of(read).message);
  read.waiting = true;
  read.is_fetching = false;
  if (!read.is_covered) read.coverage_query = 0;
  return false;
}

/// Whether a loop waits for the index to name a hole. Throws Error if that step has gone meanwhile.
bool is_reporting_hole(const OpenRead& read) {
  if (!read.queried || read.variable->find(read.step, *read.queried))
    return read.queried.has_value();
  throw Error(ErrorCode::missing,
              text("step ", read.step, " of ", in_quotes(read.variable->label),
                   " has closed with a hole. Make the writers' boxes cover the shape."));
}

}  // namespace

OpenRead& ReadControl::open(RequestKey key, const ClientId& client, const Task& task,
                            Variable& variable, wire::WaitMode wait_mode) {
  OpenRead& read = renew(flow_.reads, key);
  read.client = client;
  read.task = task.state.number;
  read.wait_mode = wait_mode;
  read.variable = &variable;
  return read;
}

template <class Body>
ReadControl::RequestPtr ReadControl::store_request(const Body& body) {
  if (spare_.empty())
    spare_.push_back(
        std::allocate_shared<OpenRead::Request>(RecyclingAllocator<OpenRead::Request>()));
  RequestPtr request = std::move(spare_.back());
  spare_.pop_back();
  request->body = body;
  return request;
}

ReadControl::RequestPtr ReadControl::shared_request(const wire::NextStep& next,
                                                    std::vector<Variable*> streams) {
  const auto terms = [](const wire::NextStep& one) {
    return std::tuple_cat(std::tie(one.names, one.after, one.latest), one.wait_mode.tied());
  };
  if (!last_steps_ || last_steps_->streams != streams ||
      terms(std::get<wire::NextStep>(last_steps_->body)) != terms(next)) {
    last_steps_ = std::make_shared<OpenRead::Request>(OpenRead::Request{next, std::move(streams)});
  }
  return last_steps_;
}

void ReadControl::handle(const LocateGet& request) {
  const auto& [key, client, get] = request;
  check_step(get.step);
  Task& task = flow_.running_task(key, client);
  Variable& variable = flow_.catalog.to_read(task, client.rank, get.name);
  if (const Reader* known = variable.reader(client.task); known && known->declared()) {
    Reader& reader = reader_of(flow_, variable, client);
    check_held(variable, reader, client.rank, get.step);
    if (StepState* state = variable.find(get.step); state && state->account(reader.task)) {
      flow_.changes.step(variable, get.step);
    }
    // A lossy reader must not skip steps for one that may never come.
    if (!reader.lossy())
      variable.update(reader, [&] { reader.ask(request.client.rank, request.get.step); });
    warn_of_pile_up(flow_, variable, reader);
  }
  if (!get.form.plugin.empty()) variable.plugin_gateways.insert(key.gateway());
  OpenRead& read = open(key, client, task, variable, get.wait_mode);
  read.request = store_request(get);
  read.step = get.step;
  try_answer(key, read);
}

void ReadControl::handle(const QueryBlocked& notice) {
  const auto found = flow_.reads.find(notice.key);
  if (found == flow_.reads.end() || found->second.is_steps()) return;
  found->second.waiting = notice.waiting;
  notice.waiting ? try_answer(notice.key, found->second) : flow_.requeue(notice.key, found->second);
}

void ReadControl::handle(const RegionCovered& notice) {
  const auto found = flow_.reads.find(notice.key);
  if (found == flow_.reads.end()) return;
  OpenRead& read = found->second;
  if (read.is_steps()) {  // Outside a workflow, another writer may fill a hole.
    read.variable->reader(read.client.task)->loop(read.client.rank).hole = before_all_steps;
    read.variable->unpin(read.step, *std::exchange(read.queried, std::nullopt));
  }
  read.is_covered = read.is_covered || read.coverage_query == notice.coverage_query;
  try_answer(notice.key, read);
}

void ReadControl::handle(const GetDone& notice) {
  const auto found = flow_.reads.find(notice.key);
  if (found == flow_.reads.end()) return;
  const OpenRead& read = found->second;
  Reader* reader = read.variable->reader(read.client.task);
  if (reader && reader->declared() && reader->has(read.client.rank)) {
    flow_.move_reader(*read.variable, *reader, read.client, [&] {
      reader->ask(read.client.rank, read.step);
      if (read.wait_mode.blocking) reader->read(read.client.rank, read.step);
    });
  }
  close(notice.key);
}

void ReadControl::handle(const From<wire::NextStep>& request) {
  const wire::NextStep& next = request.body;
  check_next(next);
  Task& task = flow_.running_task(request.key, request.client);
  std::vector<Variable*> streams;
  for (const auto& name : next.names) {
    streams.push_back(&flow_.catalog.to_follow(task, request.client.rank, name, next.after < 0));
  }
  move_on(flow_, streams, request.client, next);
  OpenRead& read = open(request.key, request.client, task, *streams[0], next.wait_mode);
  read.request = shared_request(next, std::move(streams));
  try_answer(request.key, read);
}

void ReadControl::handle(const From<wire::NextArrivals>& request) {
  const auto& [key, client, next] = request;
  auto loop = move_on(flow_, request);
  if (!loop) return flow_.mail.answer(key, wire::Arrivals{.is_forgotten = true});
  const auto& variables = loop->streams().front().variables;
  OpenRead& read =
      open(key, client, flow_.task_table.at(client.task), *variables[0], next.wait_mode);
  read.request = std::make_shared<OpenRead::Request>(
      OpenRead::Request{wire::NextArrivals{.loop = next.loop, .most = next.most}, variables});
  loop->request = key;
  read.arrivals = std::move(loop);
  try_answer(key, read);
}

void ReadControl::handle(const From<wire::LatestStep>& request) {
  const auto& [key, client, latest] = request;
  if (latest.names.empty()) throw Error(ErrorCode::invalid, "name at least one variable.");
  std::vector<Variable*> variables;
  for (const auto& name : latest.names) variables.push_back(&named(key, client, name));
  flow_.mail.answer(key, offer_latest(flow_, variables, client));
}

void ReadControl::handle(const From<wire::Describe>& request) {
  const wire::Describe& describe = request.body;
  check_step(describe.step);
  Task& task = flow_.running_task(request.key, request.client);
  Variable& variable = flow_.catalog.to_read(task, request.client.rank, describe.name);
  OpenRead& read = open(request.key, request.client, task, variable, describe.wait_mode);
  read.request = store_request(describe);
  read.step = describe.step;
  try_answer(request.key, read);
}

void ReadControl::handle(const From<wire::Release>& request) {
  check_step(request.body.step);
  Variable& variable = named(request.key, request.client, request.body.name);
  Reader* reader = variable.reader(request.client.task);
  if (reader && reader->has(request.client.rank)) {
    flow_.move_reader(variable, *reader, request.client,
                      [&] { reader->release(request.client.rank, request.body.step); });
  }
  flow_.mail.answer(request.key, wire::Done{});
}

void ReadControl::handle(const From<wire::PinStep>& request) {
  const auto& [name, step, on] = request.body;
  Variable& variable = named(request.key, request.client, name);
  StepState* state = variable.find(step);
  if (on && (!state || !state->has_blocks)) {
    throw Error(ErrorCode::missing,
                "the step is not in staging: it has not been put, or has been "
                "freed or deleted. Ask for one that `steps` yields.");
  }
  const std::pair key(request.key.session, state ? state->id : 0);
  if (on) {
    flow_.client_pins.emplace(key, std::pair(&variable, step));
    ++state->open_gets;
    ++state->client_pins;
    state->was_pinned = true;
    flow_.changes.step(variable, step);
  } else if (const auto pin = flow_.client_pins.find(key); pin != flow_.client_pins.end()) {
    unpin(pin);
  }
  flow_.mail.answer(request.key, wire::Done{});
}

void ReadControl::handle(const ClientLeft& notice) {
  const SessionId session = notice.key.session;
  flow_.arrivals.forget(session);
  for (auto next = flow_.client_pins.lower_bound({session, 0});
       next != flow_.client_pins.end() && next->first.first == session;) {
    unpin(next++);
  }
}

void ReadControl::unpin(decltype(FlowState::client_pins)::iterator pin) {
  const StepId id = pin->first.second;
  const auto [variable, step] = pin->second;
  flow_.client_pins.erase(pin);
  if (StepState* state = variable->find(step); state && state->id == id) --state->client_pins;
  variable->unpin(step, id);
}

Variable& ReadControl::named(RequestKey key, const ClientId& client, const std::string& name) {
  return flow_.catalog.to_read(flow_.running_task(key, client), client.rank, name);
}

void ReadControl::handle(const From<wire::ExpireRequest>& request) {
  const auto found = flow_.reads.find(request.key);
  if (found == flow_.reads.end()) return;
  OpenRead& read = found->second;
  read.expired = true;
  if (read.queried && read.is_steps()) return;  // It is about to fail for a hole.
  if (read.is_fetching || (read.coverage_query != 0 && !read.is_covered)) {
    return flow_.mail.to_gateway(FailQuery{request.key, timeout_of(read)});
  }
  flow_.mail.to_gateway(Fail{request.key, timeout_of(read)});
  close(request.key);
}

void ReadControl::handle(const Alarm& alarm) {
  if (Variable* variable = flow_.catalog.find(alarm.variable)) variable->idle_ranks_accepted = true;
  flow_.must_recheck_reads = true;
}

void ReadControl::wake_readers() {
  auto& progressed = flow_.progressed;
  if (!flow_.must_recheck_reads && progressed.empty()) return;
  const bool wakes_readers = std::exchange(flow_.must_recheck_reads, false);
  std::vector<RequestKey> due;
  if (wakes_readers) {
    for (const auto& [wait, waiters] : flow_.open_reads) {
      if (wait.watched == OpenRead::Wait::by_its_loop && !wait.queried) continue;
      due.insert(due.end(), waiters.begin(), waiters.end());
    }
  } else {
    std::map<std::uint64_t, StepRange> watched{{0, {}}};
    for (const Variable* variable : progressed) watched[variable->id] = variable->touched;
    for (const auto& [id, touched] : watched) add_due(id, touched, due);
  }
  flow_.arrivals.wake(progressed, wakes_readers, due);
  for (Variable* variable : progressed) variable->touched = {};
  for (const RequestKey key : due) {
    OpenRead& read = flow_.reads.at(key);
    const bool stays = !wakes_readers && read.streams().size() > 1 && is_still_delayed(flow_, read);
    stays ? flow_.requeue(key, read) : try_answer(key, read);
  }
  progressed.clear();
}

void ReadControl::add_due(std::uint64_t watched, StepRange touched, std::vector<RequestKey>& due) {
  const auto& queues = flow_.open_reads;
  for (auto next = queues.lower_bound({watched});
       next != queues.end() && next->first.watched == watched;) {
    const auto& [wait, waiters] = *next++;
    if (wait.is_for_one_step && wait.step < touched.first) {
      next = queues.lower_bound({watched, watched, wait.task, true, touched.first});
    } else if (wait.is_for_one_step && wait.step > touched.last) {
      next = queues.lower_bound({watched, watched, wait.task + 1});
    } else if (watched == 0 || !is_still_delayed(flow_, flow_.reads.at(waiters.front()))) {
      due.insert(due.end(), waiters.begin(), waiters.end());
    }
  }
}

void ReadControl::try_answer(RequestKey key, OpenRead& read) {
  bool over = true;
  flow_.mail.attempt(key, [&] {
    over = std::visit([&](const auto& body) { return try_answer(key, read, body); },
                      read.request->body);
  });
  over ? close(key) : flow_.requeue(key, read);
}

void ReadControl::close(RequestKey key) {
  const auto entry = flow_.reads.extract(key);
  if (!entry) return;
  OpenRead& read = entry.mapped();
  files_.end_read(read);
  if (read.arrivals) read.arrivals->request.reset();
  if (recycles && !read.is_steps()) spare_.push_back(std::move(read.request));
  if (read.queried) read.variable->unpin(read.step, *read.queried);
}

bool ReadControl::try_answer(RequestKey key, OpenRead& read, const wire::Get& get) {
  if (files_.find_snapshot(read)) return fetch_snapshot(key, read, get), false;
  if (!files_.admit_read(read)) return false;
  Variable& variable = *read.variable;
  StepState* state = variable.find(get.step);
  if (read.queried && (!state || state->id != *read.queried)) {
    if (read.is_fetching && !read.waiting) return false;  // It may have found its blocks in time.
    if (variable.deleted(get.step)) {
      throw Error(ErrorCode::missing, "the step has been deleted meanwhile. Put it again first.");
    }
    read.queried.reset();  // The step was discarded, and its restarted writer puts it again.
    read.is_fetching = read.is_covered = false;
    read.coverage_query = 0;
  }
  if (read.is_fetching && !read.waiting) return false;
  if (!state || !state->has_blocks) {
    check_step_may_come(flow_, read);
    return wait(read);
  }
  if (awaits_closing(variable, get.step, *state)) return wait(read);

  const Dims* reach = !state->shape && state->complete ? &state->reach : nullptr;
  const Dims* shape = state->shape ? &*state->shape : reach;
  const auto& old_reach = read.queried_reach;
  const bool is_asking =
      read.is_fetching || (read.coverage_query != 0 && !read.is_covered && !state->complete);
  if (is_asking && (reach ? old_reach && *old_reach == *reach : !old_reach)) {
    if (const auto end = read.waiting ? why_no_more_blocks(flow_, read) : std::nullopt) {
      flow_.mail.to_gateway(FailQuery{key, *end});
    }
    return false;
  }
  std::optional<Region> region;
  Located located;
  if (state->is_local || get.within) {
    if (state->complete) {
      located = locate(get, *state);
      region = std::move(located.region);
      shape = &located.shape;
    }
  } else if (shape) {
    region = resolve(get.selection, *shape);
  } else if (get.form.plugin.empty()) {  // A plugin is told the shape, so it cannot do without.
    region = resolve_unbounded(get.selection, state->reach.size());
  }
  if (!region) {
    const auto end = why_no_more_blocks(flow_, read);
    if (end) throw Error(end->code, "the step has no shape, and " + end->message);
    return wait(read);
  }
  check_form(get.form, state->type, *region);
  if (!std::exchange(read.queried, state->id)) ++state->open_gets;
  read.is_covered = state->complete || region->windows.empty() ||
                    (read.is_covered && read.rewinds == state->rewinds);
  if (read.is_covered && may_change(flow_, read, *state, *region)) return wait(read);

  read.is_fetching = read.is_covered;
  read.coverage_query = read.is_covered ? 0 : ++last_coverage_query_;
  read.rewinds = state->rewinds;
  read.waiting = false;
  read.queried_reach = reach ? std::make_unique<Dims>(*reach) : nullptr;
  if (read.is_fetching) variable.give(get.step, *state, read.client, region->windows);
  flow_.mail.to_gateway(Query{key, state->id, variable.header(get.step, *state),
                              shape ? *shape : state->reach, std::move(*region), variable.policy,
                              read.coverage_query});
  if (read.expired) flow_.mail.to_gateway(FailQuery{key, timeout_of(read)});
  return false;
}

void ReadControl::fetch_snapshot(RequestKey key, OpenRead& read, const wire::Get& get) {
  if (read.is_fetching && read.waiting) {
    const wire::Failure hole{ErrorCode::missing,
                             "the flush has left some of these elements unwritten. Ask only for "
                             "what had been written."};
    flow_.mail.to_gateway(FailQuery{key, hole});
  }
  if (std::exchange(read.is_fetching, true)) return;
  const auto& [step, source, shape] = *read.snapshot;
  auto region = resolve(get.selection, shape);
  check_form(get.form, source->header.type, region);
  read.waiting = false;
  flow_.mail.to_gateway(Query{key, source->id, source->header, shape, std::move(region)});
}

bool ReadControl::try_answer(RequestKey key, OpenRead& read, const wire::NextStep& next) {
  if (is_reporting_hole(read)) return false;
  read.waiting = true;
  read.delay.reset();
  std::optional<wire::StepOffer> offer;
  if (!files_.offer_flush(read, next, offer) && !files_.offer(read, next, offer)) {
    offer = offer_next(flow_, key, read, next);
    if (offer && !offer->step) {
      warn_if_never_put(flow_, read);
      note_end_of_loop(flow_, read, next);
    }
  }
  if (!offer) return false;
  for (std::size_t index = 0; !offer->step && index < next.names.size(); ++index) {
    flow_.catalog.end_pass(flow_.task_table.at(read.client.task), read.client.rank,
                           next.names[index]);
  }
  flow_.mail.answer(key, *offer);
  return true;
}

bool ReadControl::try_answer(RequestKey key, OpenRead& read, const wire::NextArrivals& next) {
  if (is_reporting_hole(read)) return false;
  read.waiting = true;
  auto arrivals = offer_arrivals(flow_, key, read, next);
  if (arrivals) flow_.mail.answer(key, std::move(*arrivals));
  return arrivals.has_value();
}

bool ReadControl::try_answer(RequestKey key, OpenRead& read, const wire::Describe& describe) {
  if (files_.find_snapshot(read)) {
    const auto& [step, source, shape] = *read.snapshot;
    const wire::StepHeader& header = source->header;
    if (describe.known_list) {
      throw Error(ErrorCode::invalid,
                  "a flush of a staged file has no list of blocks. Use `info`.");
    }
    flow_.mail.to_gateway(ListBlocks{key, source->id, header, {header.type, shape, true}});
    return true;
  }
  if (!files_.admit_read(read)) return false;
  // A task waits for its writer to begin. An outside client without a timeout gets an answer at
  // once.
  const bool patient =
      read.wait_mode.timed || (!read.client.outside && !read.variable->writers.find(read.client));
  StepState* state = read.variable->find(describe.step);
  read.waiting = true;
  if (!state || !state->has_blocks) {
    check_step_may_come(flow_, read);
    if (patient) return false;
    throw Error(ErrorCode::missing,
                "no block of it has been put. See `variables()`, or give a timeout to wait.");
  }
  if ((describe.until_complete || describe.known_list) && !state->complete) {
    state->is_awaited = true;
    const auto end = state->open_puts > 0 ? std::nullopt : why_no_more_blocks(flow_, read);
    if (!end) return false;
    throw Error(end->code,
                text(state->is_covered() ? "the step is incomplete" : "the step has a hole",
                     ", and ", end->message));
  }
  const bool awaits_close =
      !state->complete && (!state->shape || (state->transactional && read.variable->plan));
  if (awaits_close && patient && !why_no_more_blocks(flow_, read)) return false;
  if (describe.known_list) {
    // Readers must agree on the list, so it waits for all puts that could still get into it.
    const bool is_fixing =
        state->given != StepState::Given::all && read.variable->is_fixed_by(read.client);
    if (state->publishing > 0 || (is_fixing && state->open_puts > 0 && patient)) {
      state->is_awaited = true;
      return false;
    }
    read.variable->give(describe.step, *state, read.client);
  } else if (state->complete && state->given == StepState::Given::nothing &&
             read.variable->is_fixed_by(read.client)) {
    if (state->open_puts > 0 && patient) return false;
    state->given = StepState::Given::attrs;
    flow_.changes.step(*read.variable, describe.step);
  }
  wire::Description description{.type = state->type,
                                .shape = state->shape.value_or(state->reach),
                                .complete = state->complete,
                                .attrs = state->attrs.objects(),
                                .covered = state->covered,
                                .is_local = state->is_local};
  if (describe.known_list) {
    description.list = begin_put_list(flow_, read, *state, *describe.known_list);
  } else if (state->is_local) {
    describe_joined(description, *state, flow_.mail.group);
  }
  if (state->is_local || (description.list && description.list->revision == describe.known_list)) {
    flow_.mail.answer(key, std::move(description));
  } else {
    flow_.mail.to_gateway(ListBlocks{key, state->id, read.variable->header(describe.step, *state),
                                     std::move(description)});
  }
  return true;
}

}  // namespace hetstage::server
