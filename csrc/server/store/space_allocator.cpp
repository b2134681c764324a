#include "server/store/space_allocator.hpp"

#include <bit>

namespace hetstage::server {
namespace {

bool same_lack(const Starved& a, const Starved& b) {
  const auto same_rank = [](const Who& x, const Who& y) {
    return x.task == y.task && x.rank == y.rank;
  };
  return a.fits == b.fits && a.busy == b.busy &&
         std::ranges::equal(a.viewers, b.viewers, same_rank);
}

int size_class(std::int64_t bytes) { return std::bit_width(std::uint64_t(bytes)); }

}  // namespace

void Rooms::ask(const wire::StepHeader& header, const Admitted& admitted, std::int64_t bytes) {
  const auto& [name, step, type, shape] = header;
  requests_[admitted.ticket] = {name, step, bytes};
  due_.emplace(step, admitted.ticket);
  if (!admitted.in_order || !shape) return;
  const auto share = product(*shape) * type.size_bytes / std::ssize(context_.mail.group.stores);
  if (bytes < share) debts_.incur(admitted.step_id, name, step, share);
}

void Rooms::insist(Ticket ticket, std::int64_t bytes) {
  requests_[ticket] = {.bytes = bytes, .insistent = true};
  due_.emplace(0, ticket);
}

void Rooms::take_back(Ticket ticket) {
  const auto entry = requests_.extract(ticket);
  if (entry) dequeue({entry.mapped().step, ticket}, entry.mapped().bytes);
}

void Rooms::dequeue(Turn turn, std::int64_t bytes) {
  due_.erase(turn);
  const auto queue = queues_.find(size_class(bytes));
  if (queue == queues_.end()) return;
  for (Turns* turns :
       {&queue->second.all, &queue->second.untold, &told_of_copies_, &told_of_views_})
    turns->erase(turn);
  if (queue->second.all.empty()) queues_.erase(queue);
}

void Rooms::handle(const Verdict& verdict) {
  const auto found = requests_.find(verdict.ticket);
  if (found == requests_.end()) return;
  Request& request = found->second;
  if (verdict.kind == Verdict::Kind::proceed) {
    request.privileged = true;
  } else if (!request.verdict || request.verdict->kind != Verdict::Kind::late) {
    request.verdict = verdict;
  }
  if (request.starved) due_.emplace(request.step, verdict.ticket);
}

void Rooms::settle() {
  if (requests_.empty()) return memory_.forgive_disk();
  if (!queues_.empty()) serve_queues();
  while (!due_.empty()) attempt(*due_.begin());
}

void Rooms::serve_queues() {
  Turns heads;
  for (const auto& [bits, queue] : queues_) heads.insert(*queue.all.begin());
  while (!heads.empty()) {
    const Turn head = *heads.begin();
    heads.erase(heads.begin());
    const int bits = size_class(requests_.at(head.second).bytes);
    const Outcome outcome = attempt(head);
    const auto queue = queues_.find(bits);
    if (queue == queues_.end()) continue;
    if (outcome == Outcome::over) heads.insert(*queue->second.all.begin());
    if (outcome == Outcome::starved) make_due(queue->second.untold);
  }
  if (!is_busy()) make_due(told_of_copies_);
  if (viewers_lost_ != leases_.viewers_lost()) make_due(told_of_views_);
  viewers_lost_ = leases_.viewers_lost();
}

void Rooms::make_due(Turns& turns) {
  due_.insert(turns.begin(), turns.end());
  turns.clear();
}

Rooms::Outcome Rooms::attempt(Turn turn) {
  const Ticket ticket = turn.second;
  due_.erase(turn);
  Outcome outcome = Outcome::over;
  if (!context_.mail.attempt(ticket, [&] { outcome = seek(ticket, requests_.at(ticket)); }))
    take_back(ticket);
  if (outcome == Outcome::over) return outcome;
  Queue& queue = queues_[size_class(requests_.at(ticket).bytes)];
  queue.all.insert(turn);
  outcome == Outcome::later ? void(queue.untold.insert(turn)) : void(queue.untold.erase(turn));
  return outcome;
}

Rooms::Outcome Rooms::seek(Ticket ticket, Request& request) {
  const auto bytes = request.bytes;
  const wire::Stats& stats = memory_.stats();
  const bool can_spill = memory_.disk_room() >= bytes;
  if (bytes <= stats.memory_bytes) {
    shelf_.evict_for(bytes);
  } else if (!can_spill && stats.spilled_bytes == 0 && !request.insistent) {
    throw Error(ErrorCode::full, memory_.complaint(bytes));
  }
  // Wherever its elements go, and even if it has none, a put leaves records in memory.
  const bool crowded = memory_.is_crowded();
  if ((bytes == 0 && !crowded) || memory_.shortfall(bytes) <= 0) {
    const auto spare_bytes = memory_.room_for_blocks() - stats.resident_bytes - bytes;
    const bool modest = can_spill || request.privileged || bytes == 0 ||
                        !debts_.exceed(spare_bytes, request.variable, request.step);
    return modest ? place(ticket, request, Use::block) : starve(ticket, request, true);
  }
  // Replicas go before any block does, and those in the making can go in a moment.
  if (context_.workers.busy(Lane::ahead) || context_.workers.busy(Lane::convert) ||
      shelf_.spill_for(bytes) || (crowded && shelf_.spill_for(0))) {
    return Outcome::later;
  }
  if (memory_.disk_room() >= bytes && (!crowded || request.insistent)) {
    return place(ticket, request, Use::spill);
  }
  return request.insistent ? place(ticket, request, Use::block) : starve(ticket, request, false);
}

bool Rooms::is_busy() const {
  const auto has_work = [this](Lane lane) { return context_.workers.busy(lane); };
  return std::ranges::any_of(std::array{Lane::io, Lane::check, Lane::plugin, Lane::backup},
                             has_work) ||
         leases_.any_brief() || freight_.busy();
}

Rooms::Outcome Rooms::starve(Ticket ticket, Request& request, bool fits) {
  const auto& verdict = request.verdict;
  if (verdict && verdict->kind == Verdict::Kind::late)
    throw Error(ErrorCode::timeout, verdict->reason);
  const Starved lack{ticket, ++last_serial_, fits, is_busy(), leases_.viewers()};
  if (!request.starved || !same_lack(*request.starved, lack)) {
    context_.mail.to_flow(*(request.starved = lack));
  } else if (verdict && verdict->serial == request.starved->serial) {
    throw Error(ErrorCode::full, memory_.complaint(request.bytes));
  }
  if (lack.busy) told_of_copies_.emplace(request.step, ticket);
  if (!lack.viewers.empty()) told_of_views_.emplace(request.step, ticket);
  return Outcome::starved;
}

Rooms::Outcome Rooms::place(Ticket ticket, Request& request, Use use) {
  dequeue({request.step, ticket}, request.bytes);
  const SpacePtr space = memory_.take(request.bytes, use);
  debts_.pay(request.variable, request.step, request.bytes);
  if (std::exchange(request.starved, std::nullopt)) context_.mail.to_flow(Fed{ticket});
  context_.back(space, [this, ticket, space](const Workers::Outcome& error) {
    const auto found = requests_.find(ticket);
    if (found == requests_.end()) return;
    if (!error.empty() && space->use == Use::spill) {
      memory_.blame_disk(error);
      due_.emplace(found->second.step, ticket);
      return;
    }
    requests_.erase(found);
    if (error.empty()) return grant_(ticket, space);
    context_.mail.fail(ticket, ErrorCode::full, Memory::refusal(*space, error));
  });
  return Outcome::over;
}

void Rooms::check_invariants() const {
  Turns waiting;
  for (const auto& [bits, queue] : queues_) {
    HETSTAGE_INVARIANT(!queue.all.empty() && std::ranges::includes(queue.all, queue.untold));
    for (const Turn& turn : queue.all) {
      const Request& request = requests_.at(turn.second);
      HETSTAGE_INVARIANT(request.step == turn.first && size_class(request.bytes) == bits);
      waiting.insert(turn);
      if (due_.contains(turn) || queue.untold.contains(turn)) continue;
      HETSTAGE_INVARIANT(request.starved.has_value());
      HETSTAGE_INVARIANT(!request.starved->busy || told_of_copies_.contains(turn));
      HETSTAGE_INVARIANT(request.starved->viewers.empty() || told_of_views_.contains(turn));
    }
  }
  HETSTAGE_INVARIANT(std::ranges::includes(waiting, told_of_copies_));
  HETSTAGE_INVARIANT(std::ranges::includes(waiting, told_of_views_));
  for (const auto& [ticket, request] : requests_) {
    HETSTAGE_INVARIANT(!request.starved || waiting.contains(Turn{request.step, ticket}));
  }
  debts_.check_invariants();
}

}  // namespace hetstage::server
