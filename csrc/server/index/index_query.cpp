#include "server/index/index_query.hpp"

#include "geometry/box_overlay.hpp"

namespace hetstage::server {
namespace {

/// A block that one cell has seen counts everywhere, though its record may be on its way to others.
/// So a reader gets all of a block or none of it.
std::vector<Fragment> overlay(const std::map<BlockId, BlockRef>& blocks, const Region& region) {
  Mosaic mosaic;
  if (blocks.size() > 1) {
    for (const auto& [id, block] : blocks) mosaic.lay({block.box, id});
  }
  std::vector<Fragment> fragments;
  for (const Lattice& window : region.windows) {
    const auto first = fragments.size();
    bool one_block = true;
    mosaic.find(window.bounds(), [&](const Mosaic::Tile& tile) {
      const auto part = window.within(tile.box);
      if (!part) return;
      fragments.push_back({blocks.at(tile.owner), *part});
      one_block = one_block && tile.owner == fragments[first].block.id;
    });
    if (blocks.size() == 1) fragments.push_back({blocks.begin()->second});
    // A block that is partly overwritten is several tiles, but a reader can still view it as one.
    if (one_block) {
      fragments.resize(first + 1);
      fragments.back().part = window;
    }
  }
  return fragments;
}

}  // namespace

void Seeker::handle(Query& query) {
  Search& search = searches_[query.ticket];
  call_off(search, std::nullopt);
  search.query = std::move(query);
  begin_round(search);
}

void Seeker::handle(ListBlocks& request) {
  Search& search = searches_[request.ticket] = {{request.ticket}, std::move(request.description)};
  search.round = ++last_round_;
  for (const auto& cell : cells_.meeting(request.header, Box::whole(search.description->shape))) {
    search.awaited.insert(cell.owner);
    mail_.send(cell.owner, Probe{request.ticket, search.round, request.step_id});
  }
  if (search.awaited.empty()) end_round(search);
}

void Seeker::handle(const Stalled& notice) {
  const auto found = searches_.find(notice.ticket);
  if (found == searches_.end() || found->second.round != notice.round) return;
  Search& search = found->second;
  if (!std::exchange(search.stalled, true)) mail_.to_flow(Parked{notice.ticket});
  if (search.give_up) call_off(search, search.give_up);
}

void Seeker::handle(const Sighting& sighting) {
  const auto found = searches_.find(sighting.ticket);
  if (found == searches_.end() || found->second.round != sighting.round) return;
  Search& search = found->second;
  for (const BlockRef& block : sighting.blocks) search.blocks.emplace(block.id, block);
  search.awaited.erase(sighting.cell_owner);
  if (search.awaited.empty()) end_round(search);
}

void Seeker::handle(const GiveUp& order) {
  const auto found = searches_.find(order.ticket);
  if (found == searches_.end()) return;
  found->second.give_up = order.failure;
  if (found->second.stalled) call_off(found->second, order.failure);
}

void Seeker::handle(const Cancel& cancel) {
  if (const auto entry = searches_.extract(cancel.ticket)) call_off(entry.mapped(), std::nullopt);
}

void Seeker::begin_round(Search& search) {
  const Query& query = search.query;
  std::map<NodeId, std::vector<Lattice>> probes;
  for (const Lattice& window : query.region.windows) {
    for (const auto& [owner, box] : cells_.meeting(query.header, window.bounds())) {
      if (const auto part = window.within(box)) probes[owner].push_back(*part);
    }
  }
  search.round = ++last_round_;
  search.several_cells = probes.size() > 1;
  search.stalled = false;
  search.blocks.clear();
  search.awaited.clear();
  for (auto& [owner, windows] : probes) {
    search.awaited.insert(owner);
    mail_.send(owner, Probe{query.ticket, search.round, query.step_id, std::move(windows)});
  }
  if (probes.empty()) end_round(search);
}

void Seeker::end_round(Search& search) {
  const Ticket ticket = search.query.ticket;
  if (search.query.inquiry != 0) {
    mail_.to_flow(Covered{ticket, search.query.inquiry});
    return void(searches_.erase(ticket));
  }
  if (search.stalled) mail_.to_flow(Parked{ticket, false});
  // What the first cells said may be older than the block that the last one waited for.
  if (search.stalled && search.several_cells) return begin_round(search);
  if (search.description) {
    for (const auto& [id, block] : search.blocks) {
      search.description->blocks.push_back(block.box);
      search.description->hosts.push_back(mail_.group.hosts.at(block.home));
    }
    mail_.answer(ticket, std::move(*search.description));
  } else {
    auto fragments = overlay(search.blocks, search.query.region);
    mail_.post(Found{ticket, std::move(search.query), std::move(fragments)});
  }
  searches_.erase(ticket);
}

void Seeker::call_off(const Search& search, const std::optional<wire::Failure>& failure) {
  for (const NodeId owner : search.awaited)
    mail_.send(owner, Unprobe{search.query.ticket, failure});
}

}  // namespace hetstage::server
