#include "server/gateway/leases.hpp"

#include <cstring>

namespace hetstage::server {
namespace {

[[noreturn]] void refuse() { throw Error(ErrorCode::invalid, "that place is not leased."); }

bool is_modest(std::int64_t value) { return -max_extent <= value && value <= max_extent; }

bool is_copy(const Space& space) { return space.use == Use::replica || space.use == Use::transit; }

bool is_spare(const Space& space) { return space.is_orphan() || is_copy(space); }

}  // namespace

Leases::Leases(const Context& context) : context_(context) {
  context.memory.on_leased_orphan = [this](const Space& space) {
    if (is_copy(space)) return;
    for (auto next = holdings_.lower_bound(Holding{&space, {}});
         next != holdings_.end() && next->first == &space; ++next) {
      count_spare(next->second, 1);
    }
  };
}

void Leases::grant(Ticket ticket, const Who& who, std::vector<SpacePtr> spaces, bool brief) {
  end(ticket);
  for (const SpacePtr& space : spaces) {
    if (!holdings_.emplace(space.get(), ticket).second) continue;
    context_.memory.lease(*space);
    if (is_spare(*space)) count_spare(ticket, 1);
  }
  brief_count_ += brief;
  leases_[ticket] = {who, std::move(spaces), brief};
}

void Leases::share(SessionId from, SessionId to) {
  for (auto next = leases_.lower_bound({from, 0});
       next != leases_.end() && next->first.session == from; ++next) {
    const auto& [who, spaces, brief] = next->second;
    if (!brief) grant({to, next->first.request}, who, spaces, false);
  }
}

void Leases::end(Ticket ticket) {
  const auto found = leases_.find(ticket);
  if (found == leases_.end()) return;
  for (const SpacePtr& space : found->second.spaces) {
    if (holdings_.erase({space.get(), ticket}) == 0) continue;
    if (is_spare(*space)) count_spare(ticket, -1);
    context_.memory.end_lease(*space);
  }
  brief_count_ -= found->second.brief;
  leases_.erase(found);
}

void Leases::count_spare(Ticket lease, int change) {
  const auto entry = spares_.try_emplace({lease.session, 0}).first;
  entry->second += change;
  HETSTAGE_INVARIANT(entry->second >= 0);
  if (entry->second > 0) return;
  spares_.erase(entry);
  ++viewers_lost_;
}

std::vector<Who> Leases::viewers() const {
  std::vector<Who> found;
  for (const auto& [first, count] : spares_)
    found.push_back(leases_.lower_bound(first)->second.who);
  return found;
}

void Leases::check_invariants() const {
  std::set<Holding> holdings;
  ByTicket<std::int64_t> spares;
  std::int64_t brief_count = 0;
  for (const auto& [ticket, lease] : leases_) {
    brief_count += lease.brief;
    for (const SpacePtr& space : lease.spaces) {
      HETSTAGE_INVARIANT(space->is_leased());
      if (holdings.emplace(space.get(), ticket).second && is_spare(*space)) {
        ++spares[{ticket.session, 0}];
      }
    }
  }
  HETSTAGE_INVARIANT(brief_count == brief_count_);
  HETSTAGE_INVARIANT(std::ranges::equal(holdings, holdings_));
  HETSTAGE_INVARIANT(spares == spares_);
}

void Leases::handle(const From<wire::Read>& request) {
  const auto& [lease, place, strides, shape, element_bytes] = request.body;
  if (strides.size() != shape.size() || element_bytes < 1 || !fits(shape, element_bytes) ||
      product(shape) == 0 || product(shape) * element_bytes > std::int64_t{1} << 30) {
    refuse();
  }
  std::int64_t first = 0;
  std::int64_t last = element_bytes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) || !is_modest(reach) ||
        !is_modest((reach < 0 ? first : last) += reach)) {
      refuse();
    }
  }
  const std::byte* from = locate({request.ticket.session, lease}, place, first, last);
  wire::Bytes reply{std::string(product(shape) * element_bytes, '\0')};
  kernels::copy({reinterpret_cast<std::byte*>(reply.data.data()),
                 dense_strides(shape, c_order(shape.size()), element_bytes)},
                {from, strides}, shape, element_bytes);
  context_.memory.stats().network_bytes += std::ssize(reply.data);
  context_.mail.answer(request.ticket, std::move(reply));
}

void Leases::handle(const From<wire::Write>& request) {
  const auto& [lease, place, data] = request.body;
  std::memcpy(locate({request.ticket.session, lease}, place, 0, std::ssize(data)), data.data(),
              data.size());
  context_.memory.stats().network_bytes += std::ssize(data);
  context_.mail.answer(request.ticket, wire::Done{});
}

void Leases::handle(const Disconnected& notice) {
  for (auto next = leases_.lower_bound({notice.session, 0});
       next != leases_.end() && next->first.session == notice.session;) {
    end(next++->first);
  }
}

std::byte* Leases::locate(Ticket ticket, const wire::Place& place, std::int64_t first,
                          std::int64_t last) const {
  const auto lease = leases_.find(ticket);
  if (lease == leases_.end() || !is_modest(place.offset)) refuse();
  for (const SpacePtr& space : lease->second.spaces) {
    const auto& [segment, offset, size_bytes] = space->extent;
    if (segment->id() == place.segment && offset <= place.offset + first &&
        place.offset + last <= offset + size_bytes) {
      return segment->data() + place.offset;
    }
  }
  refuse();
}

}  // namespace hetstage::server
