#include "server/store/space_allocator.hpp"

#include <bit>

namespace hetstage::server {
namespace {

bool same_lack(const OutOfSpace& a, const OutOfSpace& b) {
  const auto same_rank = [](const ClientId& x, const ClientId& y) {
    return x.task == y.task && x.rank == y.rank;
  };
  return a.fits == b.fits && a.busy == b.busy &&
         std::ranges::equal(a.viewers, b.viewers, same_rank);
}

int size_class(std::int64_t bytes) { return std::bit_width(std::uint64_t(bytes)); }

}  // namespace

void SpaceAllocator::ask(const wire::StepHeader& header, const PutAdmitted& admitted,
                         std::int64_t bytes) {
  const auto& [name, step, type, shape] = header;
  requests_[admitted.key] = {name, step, bytes};
  due_.emplace(step, admitted.key);
  if (!admitted.in_order || !shape) return;
  const auto share = product(*shape) * type.size_bytes / std::ssize(context_.mail.group.stores);
  if (bytes < share) headroom_.begin_step(admitted.step_id, name, step, share);
}

void SpaceAllocator::force(RequestKey key, std::int64_t bytes) {
  requests_[key] = {.bytes = bytes, .is_forced = true};
  due_.emplace(0, key);
}

void SpaceAllocator::cancel(RequestKey key) {
  const auto entry = requests_.extract(key);
  if (entry) dequeue({entry.mapped().step, key}, entry.mapped().bytes);
}

void SpaceAllocator::dequeue(Priority priority, std::int64_t bytes) {
  due_.erase(priority);
  const auto queue = queues_.find(size_class(bytes));
  if (queue == queues_.end()) return;
  for (Priorities* priorities :
       {&queue->second.all, &queue->second.unreported, &reported_busy_, &reported_views_})
    priorities->erase(priority);
  if (queue->second.all.empty()) queues_.erase(queue);
}

void SpaceAllocator::handle(const SpaceDecision& decision) {
  const auto found = requests_.find(decision.key);
  if (found == requests_.end()) return;
  Request& request = found->second;
  if (decision.kind == SpaceDecision::Kind::proceed) {
    request.may_use_headroom = true;
  } else if (!request.decision || request.decision->kind != SpaceDecision::Kind::late) {
    request.decision = decision;
  }
  if (request.out_of_space) due_.emplace(request.step, decision.key);
}

void SpaceAllocator::resume_waiting() {
  if (requests_.empty()) return memory_.clear_disk_error();
  if (!queues_.empty()) serve_queues();
  while (!due_.empty()) attempt(*due_.begin());
}

void SpaceAllocator::serve_queues() {
  Priorities heads;
  for (const auto& [bits, queue] : queues_) heads.insert(*queue.all.begin());
  while (!heads.empty()) {
    const Priority head = *heads.begin();
    heads.erase(heads.begin());
    const int bits = size_class(requests_.at(head.second).bytes);
    const Outcome outcome = attempt(head);
    const auto queue = queues_.find(bits);
    if (queue == queues_.end()) continue;
    if (outcome == Outcome::over) heads.insert(*queue->second.all.begin());
    if (outcome == Outcome::out_of_space) make_due(queue->second.unreported);
  }
  if (!is_busy()) make_due(reported_busy_);
  if (viewers_lost_ != leases_.viewers_lost()) make_due(reported_views_);
  viewers_lost_ = leases_.viewers_lost();
}

void SpaceAllocator::make_due(Priorities& priorities) {
  due_.insert(priorities.begin(), priorities.end());
  priorities.clear();
}

SpaceAllocator::Outcome SpaceAllocator::attempt(Priority priority) {
  const RequestKey key = priority.second;
  due_.erase(priority);
  Outcome outcome = Outcome::over;
  if (!context_.mail.attempt(key, [&] { outcome = find_space(key, requests_.at(key)); }))
    cancel(key);
  if (outcome == Outcome::over) return outcome;
  Queue& queue = queues_[size_class(requests_.at(key).bytes)];
  queue.all.insert(priority);
  outcome == Outcome::later ? void(queue.unreported.insert(priority))
                            : void(queue.unreported.erase(priority));
  return outcome;
}

SpaceAllocator::Outcome SpaceAllocator::find_space(RequestKey key, Request& request) {
  const auto bytes = request.bytes;
  const wire::Stats& stats = memory_.stats();
  memory_.needs_route_memory |= memory_.route_bytes() > 0 && memory_.shortfall(bytes) > 0;
  if (memory_.needs_route_memory || memory_.is_replaying) return Outcome::later;
  const bool can_spill = memory_.disk_room() >= bytes;
  if (bytes <= stats.memory_bytes) {
    store_.evict_for(bytes);
  } else if (!can_spill && stats.spilled_bytes == 0 && !request.is_forced) {
    throw Error(ErrorCode::full, memory_.explain_no_room(bytes));
  }
  // Every put adds metadata in memory, even if it is empty or goes to disk.
  const bool crowded = memory_.has_too_much_metadata();
  if ((bytes == 0 && !crowded) || memory_.shortfall(bytes) <= 0) {
    const auto spare_bytes = memory_.room_for_blocks() - stats.resident_bytes - bytes;
    const bool modest =
        can_spill || request.may_use_headroom || bytes == 0 ||
        !headroom_.earlier_steps_need_more_than(spare_bytes, request.variable, request.step);
    return modest ? place(key, request, Use::block) : report_out_of_space(key, request, true);
  }
  // Replicas are evicted before any block is spilled, so wait for those that are being made.
  if (context_.workers.busy(WorkKind::ahead) || context_.workers.busy(WorkKind::convert) ||
      memory_.pending_prefetches > 0 || store_.spill_for(bytes) ||
      (crowded && store_.spill_for(0))) {
    return Outcome::later;
  }
  if (memory_.disk_room() >= bytes && (!crowded || request.is_forced)) {
    return place(key, request, Use::spill);
  }
  return request.is_forced ? place(key, request, Use::block)
                           : report_out_of_space(key, request, false);
}

bool SpaceAllocator::is_busy() const {
  const auto has_work = [this](WorkKind kind) { return context_.workers.busy(kind); };
  return std::ranges::any_of(
             std::array{WorkKind::io, WorkKind::check, WorkKind::plugin, WorkKind::backup},
             has_work) ||
         leases_.any_brief() || transfer_.busy();
}

SpaceAllocator::Outcome SpaceAllocator::report_out_of_space(RequestKey key, Request& request,
                                                            bool fits) {
  const auto& decision = request.decision;
  if (decision && decision->kind == SpaceDecision::Kind::late)
    throw Error(ErrorCode::timeout, decision->reason);
  const OutOfSpace lack{key, ++last_serial_, fits, is_busy(), leases_.viewers()};
  if (!request.out_of_space || !same_lack(*request.out_of_space, lack)) {
    context_.mail.to_flow(*(request.out_of_space = lack));
  } else if (decision && decision->serial == request.out_of_space->serial) {
    throw Error(ErrorCode::full, memory_.explain_no_room(request.bytes));
  }
  if (lack.busy) reported_busy_.emplace(request.step, key);
  if (!lack.viewers.empty()) reported_views_.emplace(request.step, key);
  return Outcome::out_of_space;
}

SpaceAllocator::Outcome SpaceAllocator::place(RequestKey key, Request& request, Use use) {
  dequeue({request.step, key}, request.bytes);
  const SpacePtr space = growth_.observe(request.variable, request.step, request.bytes,
                                         [&] { return memory_.take(request.bytes, use); });
  headroom_.note_put(request.variable, request.step, request.bytes);
  if (std::exchange(request.out_of_space, std::nullopt)) context_.mail.to_flow(SpaceGranted{key});
  context_.back(space, [this, key, space](const Workers::Outcome& error) {
    const auto found = requests_.find(key);
    if (found == requests_.end()) return;
    if (!error.empty() && space->use == Use::spill) {
      memory_.note_disk_error(error);
      due_.emplace(found->second.step, key);
      return;
    }
    requests_.erase(found);
    if (error.empty()) return grant_(key, space);
    context_.mail.fail(key, ErrorCode::full, MemoryBudget::refusal(*space, error));
  });
  growth_.resume();
  return Outcome::over;
}

void SpaceAllocator::check_invariants() const {
  Priorities waiting;
  for (const auto& [bits, queue] : queues_) {
    HETSTAGE_INVARIANT(!queue.all.empty() && std::ranges::includes(queue.all, queue.unreported));
    for (const Priority& priority : queue.all) {
      const Request& request = requests_.at(priority.second);
      HETSTAGE_INVARIANT(request.step == priority.first && size_class(request.bytes) == bits);
      waiting.insert(priority);
      if (due_.contains(priority) || queue.unreported.contains(priority)) continue;
      HETSTAGE_INVARIANT(request.out_of_space.has_value());
      HETSTAGE_INVARIANT(!request.out_of_space->busy || reported_busy_.contains(priority));
      HETSTAGE_INVARIANT(request.out_of_space->viewers.empty() ||
                         reported_views_.contains(priority));
    }
  }
  HETSTAGE_INVARIANT(std::ranges::includes(waiting, reported_busy_));
  HETSTAGE_INVARIANT(std::ranges::includes(waiting, reported_views_));
  for (const auto& [key, request] : requests_) {
    HETSTAGE_INVARIANT(!request.out_of_space || waiting.contains(Priority{request.step, key}));
  }
  headroom_.check_invariants();
}

}  // namespace hetstage::server
