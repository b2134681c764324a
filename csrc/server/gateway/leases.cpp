#include "server/gateway/leases.hpp"

#include <cstring>

namespace hetstage::server {
namespace {

[[noreturn]] void refuse() { throw Error(ErrorCode::invalid, "that place is not leased."); }

bool is_in_range(std::int64_t value) { return -max_extent <= value && value <= max_extent; }

bool is_copy(const Space& space) { return space.use == Use::replica || space.use == Use::transit; }

bool is_kept_by_leases_only(const Space& space) { return space.is_orphan() || is_copy(space); }

}  // namespace

Leases::Leases(const StoreContext& context) : context_(context) {
  context.memory.on_leased_orphan = [this](const Space& space) {
    if (is_copy(space)) return;
    for (auto next = holdings_.lower_bound(Holding{&space, {}});
         next != holdings_.end() && next->first == &space; ++next) {
      count_view(next->second, 1);
    }
  };
}

void Leases::grant(RequestKey key, const ClientId& client, std::vector<SpacePtr> spaces,
                   bool brief) {
  end(key);
  for (const SpacePtr& space : spaces) {
    if (!holdings_.emplace(space.get(), key).second) continue;
    context_.memory.lease(*space);
    if (is_kept_by_leases_only(*space)) count_view(key, 1);
  }
  brief_count_ += brief;
  leases_[key] = {client, std::move(spaces), brief};
}

void Leases::share(SessionId from, SessionId to) {
  for (auto next = leases_.lower_bound({from, 0});
       next != leases_.end() && next->first.session == from; ++next) {
    const auto& [client, spaces, brief] = next->second;
    if (!brief) grant({to, next->first.request}, client, spaces, false);
  }
}

void Leases::end(RequestKey key) {
  const auto found = leases_.find(key);
  if (found == leases_.end()) return;
  for (const SpacePtr& space : found->second.spaces) {
    if (holdings_.erase({space.get(), key}) == 0) continue;
    if (is_kept_by_leases_only(*space)) count_view(key, -1);
    context_.memory.end_lease(*space);
  }
  brief_count_ -= found->second.brief;
  leases_.erase(found);
}

void Leases::count_view(RequestKey lease, int change) {
  const auto entry = view_counts_.try_emplace({lease.session, 0}).first;
  entry->second += change;
  HETSTAGE_INVARIANT(entry->second >= 0);
  if (entry->second > 0) return;
  view_counts_.erase(entry);
  ++viewers_lost_;
}

std::vector<ClientId> Leases::viewers() const {
  std::vector<ClientId> found;
  for (const auto& [first, count] : view_counts_)
    found.push_back(leases_.lower_bound(first)->second.client);
  return found;
}

void Leases::check_invariants() const {
  std::set<Holding> holdings;
  ByRequest<std::int64_t> view_counts;
  std::int64_t brief_count = 0;
  for (const auto& [key, lease] : leases_) {
    brief_count += lease.brief;
    for (const SpacePtr& space : lease.spaces) {
      HETSTAGE_INVARIANT(space->is_leased());
      if (holdings.emplace(space.get(), key).second && is_kept_by_leases_only(*space)) {
        ++view_counts[{key.session, 0}];
      }
    }
  }
  HETSTAGE_INVARIANT(brief_count == brief_count_);
  HETSTAGE_INVARIANT(std::ranges::equal(holdings, holdings_));
  HETSTAGE_INVARIANT(view_counts == view_counts_);
}

void Leases::handle(const From<wire::ReadLease>& request) {
  const auto& [lease, place, strides, shape, element_bytes] = request.body;
  if (strides.size() != shape.size() || element_bytes < 1 || !fits(shape, element_bytes) ||
      product(shape) == 0 || product(shape) * element_bytes > std::int64_t{1} << 30) {
    refuse();
  }
  std::int64_t first = 0;
  std::int64_t last = element_bytes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) || !is_in_range(reach) ||
        !is_in_range((reach < 0 ? first : last) += reach)) {
      refuse();
    }
  }
  const std::byte* from = locate({request.key.session, lease}, place, first, last);
  wire::Bytes reply{std::string(product(shape) * element_bytes, '\0')};
  kernels::copy({reinterpret_cast<std::byte*>(reply.data.data()),
                 dense_strides(shape, c_order(shape.size()), element_bytes)},
                {from, strides}, shape, element_bytes);
  context_.memory.stats().network_bytes += std::ssize(reply.data);
  context_.mail.answer(request.key, std::move(reply));
}

void Leases::handle(const From<wire::WriteLease>& request) {
  const auto& [lease, place, data] = request.body;
  std::memcpy(locate({request.key.session, lease}, place, 0, std::ssize(data)), data.data(),
              data.size());
  context_.memory.stats().network_bytes += std::ssize(data);
  context_.mail.answer(request.key, wire::Done{});
}

void Leases::handle(const Disconnected& notice) {
  for (auto next = leases_.lower_bound({notice.session, 0});
       next != leases_.end() && next->first.session == notice.session;) {
    end(next++->first);
  }
}

std::byte* Leases::locate(RequestKey key, const wire::Place& place, std::int64_t first,
                          std::int64_t last) const {
  const auto lease = leases_.find(key);
  if (lease == leases_.end() || !is_in_range(place.offset)) refuse();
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
