#include "server/store/rooms.hpp"

namespace hetstage::server {
namespace {

bool same_lack(const Starved& a, const Starved& b) {
  const auto same_rank = [](const Who& x, const Who& y) {
    return x.task == y.task && x.rank == y.rank;
  };
  return a.fits == b.fits && a.busy == b.busy &&
         std::ranges::equal(a.viewers, b.viewers, same_rank);
}

}  // namespace

void Rooms::ask(const wire::StepHeader& header, const Admitted& admitted, std::int64_t bytes) {
  const auto& [name, step, type, shape] = header;
  requests_[admitted.ticket] = {{name, step}, bytes};
  unplaced_.emplace(step, admitted.ticket);
  if (!admitted.in_order || !shape) return;
  const auto share = product(*shape) * type.size_bytes / std::ssize(context_.mail.group.stores);
  if (bytes < share && begun_.try_emplace(admitted.step_id, name, step).second) {
    owed_[{name, step}] = share;
  }
}

void Rooms::insist(Ticket ticket, std::int64_t bytes) {
  requests_[ticket] = {.bytes = bytes, .insistent = true};
  unplaced_.emplace(0, ticket);
}

void Rooms::take_back(Ticket ticket) {
  if (const auto entry = requests_.extract(ticket))
    unplaced_.erase({entry.mapped().step.second, ticket});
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
}

void Rooms::handle(const FreeStep& order) {
  if (const auto entry = begun_.extract(order.step_id)) owed_.erase(entry.mapped());
}

void Rooms::settle() {
  if (requests_.empty()) memory_.forgive_disk();
  for (auto next = unplaced_.begin(); next != unplaced_.end();) {
    const Ticket ticket = next++->second;
    if (!context_.mail.attempt(ticket, [&] { seek(ticket, requests_.at(ticket)); }))
      take_back(ticket);
  }
}

void Rooms::seek(Ticket ticket, Request& request) {
  const auto bytes = request.bytes;
  const wire::Stats& stats = memory_.stats();
  const bool can_spill = memory_.disk_room() >= bytes;
  if (bytes <= stats.memory_bytes) {
    shelf_.evict_for(bytes);
  } else if (!can_spill && stats.spilled_bytes == 0 && !request.insistent) {
    throw Error(ErrorCode::full, memory_.complaint(bytes));
  }
  if (bytes == 0 || memory_.shortfall(bytes) <= 0) {
    const bool modest =
        can_spill || request.privileged || bytes == 0 ||
        stats.resident_bytes + bytes + owed_before(request.step) <= stats.memory_bytes;
    return modest ? place(ticket, request, Use::block) : starve(ticket, request, true);
  }
  // Replicas go before any block does, and those in the making can go in a moment.
  if (context_.workers.busy(Lane::ahead) || context_.workers.busy(Lane::convert)) return;
  if (shelf_.spill_for(bytes)) return;
  if (memory_.disk_room() >= bytes) return place(ticket, request, Use::spill);
  request.insistent ? place(ticket, request, Use::block) : starve(ticket, request, false);
}

void Rooms::starve(Ticket ticket, Request& request, bool fits) {
  const auto& verdict = request.verdict;
  if (verdict && verdict->kind == Verdict::Kind::late)
    throw Error(ErrorCode::timeout, verdict->reason);
  const bool busy = context_.workers.busy(Lane::io) || context_.workers.busy(Lane::plugin) ||
                    context_.workers.busy(Lane::backup) || leases_.any_brief() || freight_.busy();
  const Starved lack{ticket, ++last_serial_, fits, busy, leases_.viewers()};
  if (!request.starved || !same_lack(*request.starved, lack)) {
    context_.mail.to_flow(*(request.starved = lack));
  } else if (verdict && verdict->serial == request.starved->serial) {
    throw Error(ErrorCode::full, memory_.complaint(request.bytes));
  }
}

std::int64_t Rooms::owed_before(const StepKey& step) const {
  std::int64_t bytes = 0;
  for (auto next = owed_.lower_bound({step.first, 0}), end = owed_.lower_bound(step);
       next != end && bytes < max_extent; ++next) {
    bytes += next->second;
  }
  return bytes;
}

void Rooms::place(Ticket ticket, Request& request, Use use) {
  unplaced_.erase({request.step.second, ticket});
  const SpacePtr space = memory_.take(request.bytes, use);
  const auto debt = owed_.find(request.step);
  if (debt != owed_.end() && (debt->second -= request.bytes) <= 0) owed_.erase(debt);
  if (std::exchange(request.starved, std::nullopt)) context_.mail.to_flow(Fed{ticket});
  context_.back(space, [this, ticket, space](const Workers::Outcome& error) {
    const auto found = requests_.find(ticket);
    if (found == requests_.end()) return;
    if (!error.empty() && space->use == Use::spill) {
      memory_.blame_disk(error);
      unplaced_.emplace(found->second.step.second, ticket);
      return;
    }
    requests_.erase(found);
    if (error.empty()) return grant_(ticket, space);
    context_.mail.fail(ticket, ErrorCode::full, Memory::refusal(*space, error));
  });
}

}  // namespace hetstage::server
