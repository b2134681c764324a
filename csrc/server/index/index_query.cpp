#include "server/index/index_query.hpp"

#include "geometry/box_overlay.hpp"

namespace hetstage::server {
namespace {

/// Adds each block's part of a window that they cover. If any overlap in it, adds nothing and
/// returns false.
bool add_disjoint(const std::vector<BlockRef>& blocks, const Hyperslab& window,
                  std::vector<Fragment>& fragments) {
  const auto first = fragments.size();
  std::int64_t left = window.volume();
  for (const BlockRef& block : blocks) {
    const auto part = window.within(block.box);
    if (!part) continue;
    if ((left -= part->volume()) < 0) break;
    fragments.push_back({block, *part});
  }
  if (left != 0) fragments.resize(first);
  return left == 0;
}

void add_visible(const std::vector<BlockRef>& blocks, const BoxOverlay& overlay,
                 const Hyperslab& window, std::vector<Fragment>& fragments) {
  const auto first = fragments.size();
  bool one_block = true;
  overlay.find(window.bounds(), [&](const BoxOverlay::Tile& tile) {
    const auto part = window.within(tile.box);
    if (!part) return;
    fragments.push_back({blocks[tile.owner], *part});
    one_block = one_block && fragments.back().block.id == fragments[first].block.id;
  });
  // A block that is partly overwritten is several tiles, but a reader can still view it as one.
  if (one_block) {
    fragments.resize(first + 1);
    fragments.back().part = window;
  }
}

/// Says which of `blocks`, sorted by id, shows where in the region.
///
/// A block that one cell has seen counts everywhere, though its record may be on its way to others.
/// So a reader gets all of a block or none of it.
std::vector<Fragment> fragments_of(const std::vector<BlockRef>& blocks, const Region& region) {
  std::vector<Fragment> fragments;
  fragments.reserve(blocks.size());
  std::optional<BoxOverlay> overlay;
  // Joined local blocks have a window for each put, and must not each try every block.
  const bool has_few_windows = region.windows.size() <= 32;
  for (const Hyperslab& window : region.windows) {
    if (!overlay && has_few_windows && add_disjoint(blocks, window, fragments)) continue;
    if (!overlay) {
      overlay.emplace();
      for (std::size_t at = 0; at < blocks.size(); ++at) overlay->lay({blocks[at].box, at});
    }
    add_visible(blocks, *overlay, window, fragments);
  }
  return fragments;
}

void add_block(wire::Description& description, const BlockRef& block, const std::string& host) {
  if (description.list) {
    return description.list->puts.push_back({block.id, block.writer, block.rank, host, block.box});
  }
  description.blocks.push_back(block.box);
  description.hosts.push_back(host);
}

/// Both lists are sorted by id, and so is the result.
void merge_blocks(std::vector<BlockRef>& blocks, std::vector<BlockRef> more) {
  if (blocks.empty()) return blocks.swap(more);
  std::vector<BlockRef> all;
  all.reserve(blocks.size() + more.size());
  std::ranges::set_union(blocks, more, std::back_inserter(all), {}, &BlockRef::id, &BlockRef::id);
  blocks.swap(all);
}

}  // namespace

void IndexQuery::handle(Query& query) {
  Search& search = searches_[query.key];
  cancel_probes(search, std::nullopt);
  search.query = std::move(query);
  begin_round(search);
}

void IndexQuery::handle(ListBlocks& request) {
  Search& search = searches_[request.key] = {{request.key}, std::move(request.description)};
  search.round = ++last_round_;
  for (const auto& cell : cells_.meeting(request.header, Box::whole(search.description->shape))) {
    search.awaited.insert(cell.owner);
    mail_.send(cell.owner, Probe{request.key, search.round, request.step_id});
  }
  if (search.awaited.empty()) end_round(search);
}

void IndexQuery::handle(const ProbeBlocked& notice) {
  const auto found = searches_.find(notice.key);
  if (found == searches_.end() || found->second.round != notice.round) return;
  Search& search = found->second;
  if (!std::exchange(search.stalled, true)) mail_.to_flow(QueryBlocked{notice.key});
  if (search.give_up) cancel_probes(search, search.give_up);
}

void IndexQuery::handle(ProbeReply& reply) {
  const auto found = searches_.find(reply.key);
  if (found == searches_.end() || found->second.round != reply.round) return;
  Search& search = found->second;
  merge_blocks(search.blocks, std::move(reply.blocks));
  search.awaited.erase(reply.cell_owner);
  if (search.awaited.empty()) end_round(search);
}

void IndexQuery::handle(const FailQuery& message) {
  const auto found = searches_.find(message.key);
  if (found == searches_.end()) return;
  found->second.give_up = message.failure;
  if (found->second.stalled) cancel_probes(found->second, message.failure);
}

void IndexQuery::handle(const Cancel& cancel) {
  if (const auto entry = searches_.extract(cancel.key)) cancel_probes(entry.mapped(), std::nullopt);
}

void IndexQuery::begin_round(Search& search) {
  const Query& query = search.query;
  std::map<NodeId, std::vector<Hyperslab>> probes;
  for (const Hyperslab& window : query.region.windows) {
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
    mail_.send(owner, Probe{query.key, search.round, query.step_id, std::move(windows)});
  }
  if (probes.empty()) end_round(search);
}

void IndexQuery::end_round(Search& search) {
  const RequestKey key = search.query.key;
  if (search.query.coverage_query != 0) {
    mail_.to_flow(RegionCovered{key, search.query.coverage_query});
    return void(searches_.erase(key));
  }
  if (search.stalled) mail_.to_flow(QueryBlocked{key, false});
  // What the first cells said may be older than the block that the last one waited for.
  if (search.stalled && search.several_cells) return begin_round(search);
  if (search.description) {
    for (const BlockRef& block : search.blocks) {
      add_block(*search.description, block, mail_.group.hosts.at(block.home));
    }
    mail_.answer(key, std::move(*search.description));
  } else {
    auto fragments = fragments_of(search.blocks, search.query.region);
    mail_.post(QueryResult{key, std::move(search.query), std::move(fragments)});
  }
  searches_.erase(key);
}

void IndexQuery::cancel_probes(const Search& search, const std::optional<wire::Failure>& failure) {
  for (const NodeId owner : search.awaited)
    mail_.send(owner, CancelProbe{search.query.key, failure});
}

}  // namespace hetstage::server
