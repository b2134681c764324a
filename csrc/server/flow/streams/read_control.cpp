#include "server/flow/streams/read_control.hpp"

#include "server/flow/streams/get_checks.hpp"
#include "server/flow/streams/offers.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

/// Leaves a get waiting in flow control, and returns false. Throws Error if its time is up.
bool wait(OpenRead& read) {
  if (read.expired) throw Error(ErrorCode::timeout, timeout_of(read).message);
  read.waiting = true;
  read.is_fetching = false;
  if (!read.is_covered) read.inquiry = 0;
  return false;
}

}  // namespace

OpenRead& Reads::open(Ticket ticket, const Who& who, const Task& task, Variable& variable,
                      wire::Patience patience) {
  OpenRead& read = renew(ledger_.reads, ticket);
  read.who = who;
  read.task = task.state.number;
  read.patience = patience;
  read.variable = &variable;
  return read;
}

template <class Body>
Reads::RequestPtr Reads::keep(const Body& body) {
  if (spare_.empty())
    spare_.push_back(std::allocate_shared<OpenRead::Request>(Recycling<OpenRead::Request>()));
  RequestPtr request = std::move(spare_.back());
  spare_.pop_back();
  request->body = body;
  return request;
}

Reads::RequestPtr Reads::share(const wire::Next& next, std::vector<Variable*> streams) {
  const auto terms = [](const wire::Next& one) {
    return std::tuple_cat(std::tie(one.names, one.after, one.latest), one.patience.tied());
  };
  if (!last_steps_ || last_steps_->streams != streams ||
      terms(std::get<wire::Next>(last_steps_->body)) != terms(next)) {
    last_steps_ = std::make_shared<OpenRead::Request>(OpenRead::Request{next, std::move(streams)});
  }
  return last_steps_;
}

void Reads::handle(const Locate& request) {
  const auto& [ticket, who, get] = request;
  check_step(get.step);
  Task& task = ledger_.running_task(ticket, who);
  Variable& variable = ledger_.catalog.to_read(task, who.rank, get.name);
  if (const Reader* known = variable.reader(who.task); known && known->declared()) {
    Reader& reader = reader_of(ledger_, variable, who);
    check_held(variable, reader, who.rank, get.step);
    if (StepState* state = variable.find(get.step); state && state->account(reader.task)) {
      ledger_.changes.step(variable, get.step);
    }
    // One that loses steps must not lose them for a step that it only hopes for.
    if (!reader.lossy())
      variable.update(reader, [&] { reader.ask(request.who.rank, request.get.step); });
    warn_of_pile_up(ledger_, variable, reader);
  }
  if (!get.form.plugin.empty()) variable.plugin_gateways.insert(ticket.gateway());
  OpenRead& read = open(ticket, who, task, variable, get.patience);
  read.request = keep(get);
  read.step = get.step;
  pursue(ticket, read);
}

void Reads::handle(const Parked& notice) {
  const auto found = ledger_.reads.find(notice.ticket);
  if (found == ledger_.reads.end() || found->second.is_steps()) return;
  found->second.waiting = notice.waiting;
  notice.waiting ? pursue(notice.ticket, found->second)
                 : ledger_.seat(notice.ticket, found->second);
}

void Reads::handle(const Covered& notice) {
  const auto found = ledger_.reads.find(notice.ticket);
  if (found == ledger_.reads.end()) return;
  OpenRead& read = found->second;
  if (read.is_steps()) {  // Outside a workflow, another writer may fill a hole.
    read.variable->reader(read.who.task)->loop(read.who.rank).hole = before_all_steps;
    read.variable->unpin(read.step, *std::exchange(read.queried, std::nullopt));
  }
  read.is_covered = read.is_covered || read.inquiry == notice.inquiry;
  pursue(notice.ticket, read);
}

void Reads::handle(const Delivered& notice) {
  const auto found = ledger_.reads.find(notice.ticket);
  if (found == ledger_.reads.end()) return;
  const OpenRead& read = found->second;
  Reader* reader = read.variable->reader(read.who.task);
  if (reader && reader->declared() && reader->has(read.who.rank)) {
    ledger_.move_reader(*read.variable, *reader, read.who, [&] {
      reader->ask(read.who.rank, read.step);
      if (read.patience.blocking) reader->read(read.who.rank, read.step);
    });
  }
  close(notice.ticket);
}

void Reads::handle(const From<wire::Next>& request) {
  const wire::Next& next = request.body;
  if (next.names.empty()) throw Error(ErrorCode::invalid, "name at least one variable.");
  if (next.after != before_all_steps) check_step(next.after);
  Task& task = ledger_.running_task(request.ticket, request.who);
  std::vector<Variable*> streams;
  for (const auto& name : next.names) {
    streams.push_back(&ledger_.catalog.to_follow(task, request.who.rank, name, next.after < 0));
  }
  move_on(ledger_, streams, request.who, next);
  OpenRead& read = open(request.ticket, request.who, task, *streams[0], next.patience);
  read.request = share(next, std::move(streams));
  pursue(request.ticket, read);
}

void Reads::handle(const From<wire::Latest>& request) {
  const auto& [ticket, who, latest] = request;
  if (latest.names.empty()) throw Error(ErrorCode::invalid, "name at least one variable.");
  std::vector<Variable*> variables;
  for (const auto& name : latest.names) variables.push_back(&named(ticket, who, name));
  ledger_.mail.answer(ticket, offer_latest(ledger_, variables, who));
}

void Reads::handle(const From<wire::Describe>& request) {
  const wire::Describe& describe = request.body;
  check_step(describe.step);
  Task& task = ledger_.running_task(request.ticket, request.who);
  Variable& variable = ledger_.catalog.to_read(task, request.who.rank, describe.name);
  OpenRead& read = open(request.ticket, request.who, task, variable, describe.patience);
  read.request = keep(describe);
  read.step = describe.step;
  pursue(request.ticket, read);
}

void Reads::handle(const From<wire::Release>& request) {
  check_step(request.body.step);
  Variable& variable = named(request.ticket, request.who, request.body.name);
  Reader* reader = variable.reader(request.who.task);
  if (reader && reader->has(request.who.rank)) {
    ledger_.move_reader(variable, *reader, request.who,
                        [&] { reader->release(request.who.rank, request.body.step); });
  }
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Reads::handle(const From<wire::Keep>& request) {
  const auto& [name, step, on] = request.body;
  Variable& variable = named(request.ticket, request.who, name);
  StepState* state = variable.find(step);
  if (on && (!state || !state->has_blocks)) {
    throw Error(ErrorCode::missing,
                "the step is not in staging: it has not been put, or has been "
                "freed or deleted. Ask for one that `steps` yields.");
  }
  const std::pair key(request.ticket.session, state ? state->id : 0);
  if (on) {
    ledger_.keeps.emplace(key, std::pair(&variable, step));
    ++state->open_gets;
    ++state->keeps;
    state->was_kept = true;
    ledger_.changes.step(variable, step);
  } else if (const auto keep = ledger_.keeps.find(key); keep != ledger_.keeps.end()) {
    unkeep(keep);
  }
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Reads::handle(const Left& notice) {
  const SessionId session = notice.ticket.session;
  for (auto next = ledger_.keeps.lower_bound({session, 0});
       next != ledger_.keeps.end() && next->first.first == session;) {
    unkeep(next++);
  }
}

void Reads::unkeep(decltype(Ledger::keeps)::iterator keep) {
  const StepId id = keep->first.second;
  const auto [variable, step] = keep->second;
  ledger_.keeps.erase(keep);
  if (StepState* state = variable->find(step); state && state->id == id) --state->keeps;
  variable->unpin(step, id);
}

Variable& Reads::named(Ticket ticket, const Who& who, const std::string& name) {
  return ledger_.catalog.to_read(ledger_.running_task(ticket, who), who.rank, name);
}

void Reads::handle(const From<wire::Expire>& request) {
  const auto found = ledger_.reads.find(request.ticket);
  if (found == ledger_.reads.end()) return;
  OpenRead& read = found->second;
  read.expired = true;
  if (read.queried && read.is_steps()) return;  // It is about to fail for a hole.
  if (read.is_fetching || (read.inquiry != 0 && !read.is_covered)) {
    return ledger_.mail.to_gateway(GiveUp{request.ticket, timeout_of(read)});
  }
  ledger_.mail.to_gateway(Fail{request.ticket, timeout_of(read)});
  close(request.ticket);
}

void Reads::handle(const Alarm& alarm) {
  if (Variable* variable = ledger_.catalog.find(alarm.variable)) variable->silence_accepted = true;
  ledger_.news = true;
}

void Reads::revisit() {
  auto& stirred = ledger_.stirred;
  if (!ledger_.news && stirred.empty()) return;
  const bool is_news = std::exchange(ledger_.news, false);
  std::vector<Ticket> due;
  if (is_news) {
    for (const auto& [wait, crowd] : ledger_.open_reads) {
      due.insert(due.end(), crowd.begin(), crowd.end());
    }
  } else {
    std::map<std::uint64_t, StepRange> watched{{0, {}}};
    for (const Variable* variable : stirred) watched[variable->id] = variable->touched;
    for (const auto& [id, touched] : watched) add_due(id, touched, due);
  }
  for (Variable* variable : stirred) variable->touched = {};
  for (const Ticket ticket : due) {
    OpenRead& read = ledger_.reads.at(ticket);
    const bool stays = !is_news && read.streams().size() > 1 && is_still_delayed(ledger_, read);
    stays ? ledger_.seat(ticket, read) : pursue(ticket, read);
  }
  stirred.clear();
}

void Reads::add_due(std::uint64_t watched, StepRange touched, std::vector<Ticket>& due) {
  const auto& crowds = ledger_.open_reads;
  for (auto next = crowds.lower_bound({watched});
       next != crowds.end() && next->first.watched == watched;) {
    const auto& [wait, crowd] = *next++;
    if (wait.is_for_one_step && wait.step < touched.first) {
      next = crowds.lower_bound({watched, watched, wait.task, true, touched.first});
    } else if (wait.is_for_one_step && wait.step > touched.last) {
      next = crowds.lower_bound({watched, watched, wait.task + 1});
    } else if (watched == 0 || !is_still_delayed(ledger_, ledger_.reads.at(crowd.front()))) {
      due.insert(due.end(), crowd.begin(), crowd.end());
    }
  }
}

void Reads::pursue(Ticket ticket, OpenRead& read) {
  bool over = true;
  ledger_.mail.attempt(ticket, [&] {
    over = std::visit([&](const auto& body) { return pursue(ticket, read, body); },
                      read.request->body);
  });
  over ? close(ticket) : ledger_.seat(ticket, read);
}

void Reads::close(Ticket ticket) {
  const auto entry = ledger_.reads.extract(ticket);
  if (!entry) return;
  OpenRead& read = entry.mapped();
  files_.dismiss(read);
  if (recycles && !read.is_steps()) spare_.push_back(std::move(read.request));
  if (read.queried) read.variable->unpin(read.step, *read.queried);
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Get& get) {
  if (files_.find_snapshot(read)) return fetch_snapshot(ticket, read, get), false;
  if (!files_.admit(read)) return false;
  Variable& variable = *read.variable;
  StepState* state = variable.find(get.step);
  if (read.queried && (!state || state->id != *read.queried)) {
    if (read.is_fetching && !read.waiting) return false;  // It may have found its blocks in time.
    if (variable.deleted(get.step)) {
      throw Error(ErrorCode::missing, "the step has been deleted meanwhile. Put it again first.");
    }
    read.queried.reset();  // It has been discarded, and its writer begins again.
    read.is_fetching = read.is_covered = false;
    read.inquiry = 0;
  }
  if (read.is_fetching && !read.waiting) return false;
  if (!state || !state->has_blocks) {
    check_hope(ledger_, read);
    return wait(read);
  }
  if (awaits_closing(variable, get.step, *state)) return wait(read);

  const Dims* reach = !state->shape && state->complete ? &state->reach : nullptr;
  const Dims* shape = state->shape ? &*state->shape : reach;
  const auto& old_reach = read.queried_reach;
  const bool is_asking =
      read.is_fetching || (read.inquiry != 0 && !read.is_covered && !state->complete);
  if (is_asking && (reach ? old_reach && *old_reach == *reach : !old_reach)) {
    if (const auto end = read.waiting ? sealed(ledger_, read) : std::nullopt) {
      ledger_.mail.to_gateway(GiveUp{ticket, *end});
    }
    return false;
  }
  // A plugin is told the shape, so it cannot do without.
  auto region = shape                     ? resolve(get.selection, *shape)
                : get.form.plugin.empty() ? resolve_unbounded(get.selection, state->reach.size())
                                          : std::nullopt;
  if (!region) {
    const auto end = sealed(ledger_, read);
    if (end) throw Error(end->code, "the step has no shape, and " + end->message);
    return wait(read);
  }
  check_form(get.form, state->type, *region);
  if (!std::exchange(read.queried, state->id)) ++state->open_gets;
  read.is_covered = state->complete || region->windows.empty() ||
                    (read.is_covered && read.rewinds == state->rewinds);
  if (read.is_covered && may_change(ledger_, read, *state, *region)) return wait(read);

  read.is_fetching = read.is_covered;
  read.inquiry = read.is_covered ? 0 : ++last_inquiry_;
  read.rewinds = state->rewinds;
  read.waiting = false;
  read.queried_reach = reach ? std::make_unique<Dims>(*reach) : nullptr;
  if (read.is_fetching) variable.give(get.step, *state, read.who, region->windows);
  ledger_.mail.to_gateway(Query{ticket, state->id, variable.header(get.step, *state),
                                shape ? *shape : state->reach, std::move(*region), variable.policy,
                                read.inquiry});
  if (read.expired) ledger_.mail.to_gateway(GiveUp{ticket, timeout_of(read)});
  return false;
}

void Reads::fetch_snapshot(Ticket ticket, OpenRead& read, const wire::Get& get) {
  if (read.is_fetching && read.waiting) {
    const wire::Failure hole{ErrorCode::missing,
                             "the flush has left some of these elements unwritten. Ask only for "
                             "what had been written."};
    ledger_.mail.to_gateway(GiveUp{ticket, hole});
  }
  if (std::exchange(read.is_fetching, true)) return;
  const auto& [step, source, shape] = *read.snapshot;
  auto region = resolve(get.selection, shape);
  check_form(get.form, source->header.type, region);
  read.waiting = false;
  ledger_.mail.to_gateway(Query{ticket, source->id, source->header, shape, std::move(region)});
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Next& next) {
  if (read.queried) {
    if (read.variable->find(read.step, *read.queried)) return false;
    throw Error(ErrorCode::missing,
                text("step ", read.step, " of ", in_quotes(read.variable->label),
                     " has closed with a hole. Make the writers' boxes cover the shape."));
  }
  read.waiting = true;
  read.delay.reset();
  std::optional<wire::Offer> offer;
  if (!files_.offer_flush(read, next, offer) && !files_.offer(read, next, offer))
    offer = offer_next(ledger_, ticket, read, next);
  if (!offer) return false;
  for (std::size_t index = 0; !offer->step && index < next.names.size(); ++index) {
    ledger_.catalog.end_pass(ledger_.roster.at(read.who.task), read.who.rank, next.names[index]);
  }
  ledger_.mail.answer(ticket, *offer);
  return true;
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Describe& describe) {
  if (files_.find_snapshot(read)) {
    const auto& [step, source, shape] = *read.snapshot;
    const wire::StepHeader& header = source->header;
    ledger_.mail.to_gateway(ListBlocks{ticket, source->id, header, {header.type, shape, true}});
    return true;
  }
  if (!files_.admit(read)) return false;
  // A task may ask before its writer has begun. Anyone else is looking at what is there.
  const bool patient =
      read.patience.timed || (!read.who.outside && !read.variable->writers.find(read.who));
  StepState* state = read.variable->find(describe.step);
  read.waiting = true;
  if (!state || !state->has_blocks) {
    check_hope(ledger_, read);
    if (patient) return false;
    throw Error(ErrorCode::missing,
                "no block of it has been put. See `variables()`, or give a timeout to wait.");
  }
  const bool awaits_close =
      !state->complete && (!state->shape || (state->transactional && read.variable->plan));
  if (awaits_close && patient && !sealed(ledger_, read)) return false;
  if (state->complete && state->given == StepState::Given::nothing &&
      read.variable->is_fixed_by(read.who)) {
    if (state->open_puts > 0 && patient) return false;
    state->given = StepState::Given::attrs;
    ledger_.changes.step(*read.variable, describe.step);
  }
  ledger_.mail.to_gateway(ListBlocks{
      ticket,
      state->id,
      read.variable->header(describe.step, *state),
      {state->type, state->shape.value_or(state->reach), state->complete, state->attrs.objects()}});
  return true;
}

}  // namespace hetstage::server
