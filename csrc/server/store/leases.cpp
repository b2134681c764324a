#include "server/store/leases.hpp"

#include <cstring>

namespace hetstage::server {
namespace {

[[noreturn]] void refuse() { throw Error(ErrorCode::invalid, "that place is not leased."); }

bool is_modest(std::int64_t value) { return -max_extent <= value && value <= max_extent; }

}  // namespace

void Leases::grant(Ticket ticket, const Who& who, std::vector<SpacePtr> spaces, bool brief) {
  leases_[ticket] = {who, std::move(spaces), brief};
}

void Leases::share(SessionId from, SessionId to) {
  for (auto next = leases_.lower_bound({from, 0});
       next != leases_.end() && next->first.session == from; ++next) {
    if (!next->second.brief) leases_[{to, next->first.request}] = next->second;
  }
}

bool Leases::any_brief() const {
  return std::ranges::any_of(leases_, [](const auto& entry) { return entry.second.brief; });
}

std::vector<Who> Leases::viewers() const {
  const auto is_spare = [](const SpacePtr& space) {
    return space->orphan || space->use == Use::replica || space->use == Use::transit;
  };
  std::vector<Who> found;
  for (const auto& [ticket, lease] : leases_) {
    if (std::ranges::any_of(lease.spaces, is_spare)) found.push_back(lease.who);
  }
  return found;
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
  leases_.erase(leases_.lower_bound({notice.session, 0}),
                leases_.lower_bound({notice.session + 1, 0}));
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
