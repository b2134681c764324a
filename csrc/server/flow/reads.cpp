#include "server/flow/reads.hpp"

#include "server/flow/offers.hpp"
#include "server/flow/waits.hpp"
#include "wire/text.hpp"

namespace hetstage::server {
namespace {

constexpr const char* keep_remedy = "Set `window` or `keep: all` to have steps stay longer.";

/// What this rank has given up is gone for it, whether or not others still hold it. Otherwise the
/// same program would work or fail by the timing of another.
void check_held(const Variable& variable, const Reader& reader, int rank, Step step) {
  if (variable.kept() || reader.holds(step, rank)) return;
  if (step != reader.round_up(step)) {
    throw Error(ErrorCode::missing, text("this task reads only the steps divisible by ",
                                         reader.plan().every, ". Change `every` in its `reads`."));
  }
  throw Error(ErrorCode::missing,
              step <= reader.released(rank)
                  ? text("this rank has already released the step. ", keep_remedy)
                  : "the step was skipped for this task, by `latest`, `share` or `when_full: "
                    "drop`. Get the steps that `steps` yields.");
}

void check_form(const wire::Form& form, const wire::ElementType& type, const Region& region) {
  form.layout.order(region.axes.size());
  if ((form.soa || !form.field.empty()) && type.members.empty()) {
    throw Error(ErrorCode::invalid, text("dtype ", type.text, " has no fields. Leave out `field` ",
                                         "and layout \"soa\", or put records."));
  }
  if (!form.field.empty() && !type.member(form.field)) {
    std::vector<std::string> names;
    for (const auto& member : type.members) names.push_back(member.name);
    throw Error(ErrorCode::invalid, text("the records have no field ", in_quotes(form.field),
                                         ". Use one of: ", listed(names), "."));
  }
}

/// Why no more blocks will come for the step that `read` waits for, if that is certain.
std::optional<wire::Failure> sealed(const Ledger& ledger, const OpenRead& read) {
  const Variable& variable = *read.variable;
  const Writers& writers = variable.writers;
  if (variable.closed(read.step)) {
    if (const auto* failure = writers.failure(read.step)) {
      return {{ErrorCode::peer_failed,
               text(failure->text, ". See that writer's output for the cause.")}};
    }
    if (variable.plan || writers.finished_by_hand()) {
      return {{ErrorCode::missing,
               text("the writers have ", writers.ended() ? "ended" : "moved on",
                    ". Ask only for what they put; `steps` yields the complete steps.")}};
    }
  }
  if (is_between_turns(ledger, read)) {
    return {{ErrorCode::missing,
             "its writer is of this task's own loop, and so is not running. Ask for a step of an "
             "earlier turn; `latest` gives the newest."}};
  }
  if (is_deserted(ledger, read)) {
    return {{ErrorCode::missing,
             text("no task is left that could put it. Check the name and the step",
                  ledger.is_persistent() ? "; what others put needs `external: true`." : ".")}};
  }
  return std::nullopt;
}

/// Throws Error if the step, which has no blocks, will never have any.
void check_hope(const Ledger& ledger, const OpenRead& read) {
  if (read.variable->deleted(read.step)) {
    throw Error(ErrorCode::missing, "the step has been deleted. Put it again first.");
  }
  if (!read.variable->needed(read.step)) {
    throw Error(ErrorCode::missing,
                "the step is not kept, as no declared reader holds it. Add the variable to this "
                "task's `reads`, or set `keep: all`.");
  }
  if (const auto end = sealed(ledger, read)) {
    throw Error(end->code, "the step was never put, and " + end->message);
  }
}

std::string timeout_reason(const OpenRead& read) {
  const Variable& variable = *read.variable;
  auto state = variable.plan ? variable.writers.laggard(read.step) : "";
  if (read.file_wait) state = "it " + read.file_wait->text;
  if (state.empty() && !variable.ever_put()) state = "nobody has put this variable yet";
  return text("the time ran out", state.empty() ? "" : ": " + state,
              ". Allow it longer, or check that a writer puts this.");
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
  Task& task = ledger_.running_task(who);
  Variable& variable = ledger_.catalog.to_read(task, get.name);
  if (const Reader* known = variable.reader(who.task); known && known->declared()) {
    Reader& reader = reader_of(ledger_, variable, who);
    check_held(variable, reader, who.rank, get.step);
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
  if (found == ledger_.reads.end()) return;
  found->second.waiting = notice.waiting;
  notice.waiting ? pursue(notice.ticket, found->second)
                 : ledger_.seat(notice.ticket, found->second);
}

void Reads::handle(const Delivered& notice) {
  const auto found = ledger_.reads.find(notice.ticket);
  if (found == ledger_.reads.end()) return;
  const OpenRead& read = found->second;
  Reader* reader = read.variable->reader(read.who.task);
  if (reader && reader->declared() && reader->has(read.who.rank)) {
    read.variable->update(*reader, [&] {
      reader->ask(read.who.rank, read.step);
      if (read.patience.blocking) reader->read(read.who.rank, read.step);
    });
    ledger_.changes.rank(*read.variable, read.who.task, read.who.rank);
  }
  close(notice.ticket);
}

void Reads::handle(const From<wire::Next>& request) {
  const wire::Next& next = request.body;
  if (next.names.empty()) throw Error(ErrorCode::invalid, "name at least one variable.");
  if (next.after != before_all_steps) check_step(next.after);
  Task& task = ledger_.running_task(request.who);
  std::vector<Variable*> streams;
  for (const auto& name : next.names) {
    streams.push_back(&ledger_.catalog.to_follow(task, name, next.after < 0));
    reader_of(ledger_, *streams.back(), request.who);
  }
  for (Variable* stream : streams) {
    Variable& variable = *stream;
    Reader& reader = *variable.reader(request.who.task);
    if (next.latest && reader.declared() && !variable.kept()) reader.follow_latest();
    variable.update(reader, [&] { reader.move_on(request.who.rank, next.after); });
    if (reader.declared()) ledger_.changes.rank(variable, request.who.task, request.who.rank);
    ledger_.news = ledger_.news || (!reader.plan().share.empty() && reader.is_free());
  }
  OpenRead& read = open(request.ticket, request.who, task, *streams[0], next.patience);
  read.request = share(next, std::move(streams));
  pursue(request.ticket, read);
}

void Reads::handle(const From<wire::Latest>& request) {
  Variable& variable = named(request.who, request.body.names.at(0));
  ledger_.mail.answer(request.ticket, offer_latest(ledger_, variable, request.who));
}

void Reads::handle(const From<wire::Describe>& request) {
  const wire::Describe& describe = request.body;
  check_step(describe.step);
  Task& task = ledger_.running_task(request.who);
  Variable& variable = ledger_.catalog.to_read(task, describe.name);
  OpenRead& read = open(request.ticket, request.who, task, variable, describe.patience);
  read.request = keep(describe);
  read.step = describe.step;
  pursue(request.ticket, read);
}

void Reads::handle(const From<wire::Release>& request) {
  check_step(request.body.step);
  Variable& variable = named(request.who, request.body.name);
  Reader* reader = variable.reader(request.who.task);
  if (reader && reader->has(request.who.rank)) {
    variable.update(*reader, [&] { reader->release(request.who.rank, request.body.step); });
    ledger_.changes.rank(variable, request.who.task, request.who.rank);
  }
  ledger_.mail.answer(request.ticket, wire::Done{});
}

void Reads::handle(const From<wire::Keep>& request) {
  const auto& [name, step, on] = request.body;
  Variable& variable = named(request.who, name);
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

Variable& Reads::named(const Who& who, const std::string& name) {
  return ledger_.catalog.to_read(ledger_.running_task(who), name);
}

void Reads::handle(const From<wire::Expire>& request) {
  const auto found = ledger_.reads.find(request.ticket);
  if (found == ledger_.reads.end()) return;
  const OpenRead& read = found->second;
  if (read.queried) {
    return ledger_.mail.to_gateway(
        GiveUp{request.ticket, {ErrorCode::timeout, timeout_reason(read)}});
  }
  ledger_.mail.fail(request.ticket, ErrorCode::timeout, timeout_reason(read));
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
  const auto& crowds = ledger_.open_reads;
  std::vector<Ticket> due;
  if (is_news) {
    for (const auto& [wait, crowd] : crowds) due.insert(due.end(), crowd.begin(), crowd.end());
  } else {
    std::set<std::uint64_t> watched{0};
    for (const Variable* variable : stirred) watched.insert(variable->id);
    for (const auto id : watched) {
      for (auto next = crowds.lower_bound({id}); next != crowds.end() && next->first.watched == id;
           ++next) {
        const auto& crowd = next->second;
        if (id != 0 && is_still_delayed(ledger_.reads.at(crowd.front()), stirred)) continue;
        due.insert(due.end(), crowd.begin(), crowd.end());
      }
    }
  }
  for (const Ticket ticket : due) {
    OpenRead& read = ledger_.reads.at(ticket);
    const bool stays = !is_news && read.streams().size() > 1 && is_still_delayed(read, stirred);
    stays ? ledger_.seat(ticket, read) : pursue(ticket, read);
  }
  stirred.clear();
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
  if (!read.is_steps()) spare_.push_back(std::move(read.request));
  if (read.queried) read.variable->unpin(read.step, *read.queried);
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Get& get) {
  if (!files_.admit(read)) return false;
  StepState* state = read.variable->find(get.step);
  if (read.queried && (!state || state->id != *read.queried)) {
    if (!read.waiting) return false;  // It may have found its blocks in time.
    if (read.variable->deleted(get.step)) {
      throw Error(ErrorCode::missing, "the step has been deleted meanwhile. Put it again first.");
    }
    read.queried.reset();  // It has been discarded, and its writer begins again.
  }
  if (!state || !state->has_blocks) {
    read.waiting = true;
    check_hope(ledger_, read);
    return false;
  }
  const Dims* reach = !state->shape && state->complete ? &state->reach : nullptr;
  const Dims* shape = state->shape ? &*state->shape : reach;
  const auto& old_reach = read.queried_reach;
  if (read.queried && (reach ? old_reach && *old_reach == *reach : !old_reach)) {
    if (const auto end = read.waiting ? sealed(ledger_, read) : std::nullopt) {
      ledger_.mail.to_gateway(GiveUp{ticket, *end});
    }
    return false;
  }
  // A plugin is told the shape, so it cannot do without.
  auto region = shape                     ? resolve(get.selection, *shape)
                : get.form.plugin.empty() ? resolve_unbounded(get.selection, state->reach.size())
                                          : std::nullopt;
  read.waiting = !region;
  if (!region) {
    const auto end = sealed(ledger_, read);
    if (end) throw Error(end->code, "the step has no shape, and " + end->message);
    return false;
  }
  check_form(get.form, state->type, *region);
  if (!read.queried) ++state->open_gets;
  read.queried = state->id;
  read.queried_reach = reach ? std::make_unique<Dims>(*reach) : nullptr;
  ledger_.mail.to_gateway(Query{ticket, state->id, read.variable->header(get.step, *state),
                                shape ? *shape : state->reach, std::move(*region),
                                read.variable->policy});
  return false;
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Next& next) {
  read.waiting = true;
  read.delay.reset();
  std::optional<wire::Offer> offer;
  if (!files_.offer(read, next, offer)) offer = offer_next(ledger_, read, next);
  if (!offer) return false;
  for (std::size_t index = 0; !offer->step && index < next.names.size(); ++index) {
    ledger_.catalog.end_pass(ledger_.roster.at(read.who.task), next.names[index]);
  }
  ledger_.mail.answer(ticket, *offer);
  return true;
}

bool Reads::pursue(Ticket ticket, OpenRead& read, const wire::Describe& describe) {
  if (!files_.admit(read)) return false;
  // A task may ask before its writer has begun. Anyone else is looking at what is there.
  const bool patient =
      read.patience.timed || (!read.who.outside && !read.variable->writers.find(read.who));
  const StepState* state = read.variable->find(describe.step);
  read.waiting = true;
  if (!state || !state->has_blocks) {
    check_hope(ledger_, read);
    if (patient) return false;
    throw Error(ErrorCode::missing,
                "no block of it has been put. See `variables()`, or give a timeout to wait.");
  }
  if (!state->final_shape() && patient && !sealed(ledger_, read)) return false;
  ledger_.mail.to_gateway(ListBlocks{
      ticket,
      state->id,
      read.variable->header(describe.step, *state),
      {state->type, state->shape.value_or(state->reach), state->complete, state->attrs}});
  return true;
}

}  // namespace hetstage::server
