#include "server/gateway/leases.hpp"

namespace hetstage::server {
namespace {

[[noreturn]] void refuse() { throw Error(ErrorCode::invalid, "that place is not leased."); }

std::byte* address_in(const std::vector<SpacePtr>& spaces, const wire::LeasedArray& leased) {
  const auto reach = leased.reach();
  if (!reach) refuse();
  const wire::Place& place = leased.array.place;
  for (const SpacePtr& space : spaces) {
    const auto& [segment, offset, size_bytes] = space->extent;
    if (!space->on_gpu() && segment->id() == place.segment &&
        offset <= place.offset + reach->first &&
        place.offset + reach->second <= offset + size_bytes) {
      return segment->data() + place.offset;
    }
  }
  refuse();
}

bool is_copy(const Space& space) { return space.use == Use::replica || space.use == Use::transit; }

/// Of the host's memory, for which puts wait. None waits for a GPU's.
bool is_kept_by_leases_only(const Space& space) {
  return !space.on_gpu() && (space.is_orphan() || is_copy(space));
}

}  // namespace

Leases::Leases(const StoreContext& context) : context_(context) {
  context.memory.on_leased_orphan = [this](const Space& space) {
    if (is_copy(space) || space.on_gpu()) return;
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
    // A forked child cannot use a GPU.
    if (brief || std::ranges::any_of(spaces, &Space::on_gpu)) continue;
    grant({to, next->first.request}, client, spaces, false);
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

std::vector<std::byte*> Leases::begin_transfer(SessionId client,
                                               const wire::LeaseTransfer& transfer,
                                               RequestKey link) {
  const auto found = leases_.find({client, transfer.lease});
  if (found == leases_.end()) refuse();
  const Lease lease = found->second;
  std::vector<std::byte*> addresses;
  for (const wire::LeasedArray& leased : transfer.arrays) {
    addresses.push_back(address_in(lease.spaces, leased));
    const bool can_be_packed =
        !transfer.is_write &&
        leased.size_bytes() <= std::max(wire::max_packed_bytes, leased.element_bytes);
    if (!can_be_packed && !leased.is_dense()) refuse();
  }
  for (const wire::LeasedArray& leased : transfer.arrays)
    context_.memory.stats().network_bytes += leased.size_bytes();
  grant(link, lease.client, lease.spaces, true);
  return addresses;
}

void Leases::handle(const Disconnected& notice) {
  for (auto next = leases_.lower_bound({notice.session, 0});
       next != leases_.end() && next->first.session == notice.session;) {
    for (const SpacePtr& space : next->second.spaces) on_cut_off(space, next->second.client);
    end(next++->first);
  }
}

}  // namespace hetstage::server
