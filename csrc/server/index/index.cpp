#include "server/index/index.hpp"

#include "base/invariant.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

std::int64_t elements_in(const std::vector<Lattice>& windows, const Box& box) {
  std::int64_t elements = 0;
  for (const Lattice& window : windows) {
    if (const auto part = window.within(box)) elements += part->volume();
  }
  return elements;
}

std::int64_t uncovered(const std::vector<Lattice>& windows, const Mosaic& mosaic) {
  std::int64_t elements = 0;
  for (const Lattice& window : windows) elements += window.volume() - mosaic.covered(window);
  return elements;
}

}  // namespace

std::int64_t Index::Entry::heap_bytes() const {
  if (blocks.empty()) return 0;
  return hash_node_bytes<std::pair<StepId, Entry>> + allocation_bytes(mosaic.capacity_bytes()) +
         blocks.size() * tree_node_bytes<std::pair<BlockId, Listed>>;
}

void Index::handle(const CommitRecord& record) {
  Entry& entry = steps_[record.step_id];
  const BlockId id = record.block.id;
  const BlockRef& block = record.block;
  const auto matches = [&](const Outline& known) {
    return known.box == block.box && known.order == block.order;
  };
  const auto make = [&] { return Outline{block.box, block.order}; };
  entry_bytes_ -= entry.heap_bytes();
  entry.blocks[id] = {outlines_.intern(hash_of(block.box), matches, make), record.cut.volume(),
                      block.home, record.writer};
  const auto covered_before = entry.mosaic.lay({record.cut, id});
  std::int64_t fresh = record.cut.volume();
  for (const auto& tile : covered_before) {
    fresh -= tile.box.volume();
    // Records reach different cells in different orders, and all must agree on which block wins.
    if (tile.owner > id) entry.mosaic.lay(tile);
    hide(entry, std::min(tile.owner, id), tile.box);
  }
  entry_bytes_ += entry.heap_bytes();
  for (const Ticket ticket : parked(record.step_id)) {
    auto& [probe, missing] = waiting_.at(ticket);
    missing -= elements_in(probe.windows, record.cut);
    for (const auto& tile : covered_before) missing += elements_in(probe.windows, tile.box);
    if (missing > 0) continue;
    answer(entry, probe);
    unpark(ticket);
  }
  mail_.send(record.block.home, Recorded{record.ticket, fresh});
}

void Index::handle(const Probe& probe) {
  unpark(probe.ticket);
  const auto entry = steps_.find(probe.step_id);
  const auto missing = uncovered(probe.windows, mosaic_of(probe.step_id));
  if (missing == 0) return entry == steps_.end() ? answer({}, probe) : answer(entry->second, probe);
  parked_.emplace(probe.step_id, probe.ticket);
  waiting_[probe.ticket] = {probe, missing};
  mail_.to_gateway(Stalled{probe.ticket, probe.round});
}

void Index::handle(const Unprobe& order) {
  const auto found = waiting_.find(order.ticket);
  if (found == waiting_.end()) return;
  const Probe& probe = found->second.probe;
  for (std::size_t next = 0; order.failure && next < probe.windows.size(); ++next) {
    if (const auto hole = mosaic_of(probe.step_id).hole(probe.windows[next])) {
      mail_.fail(order.ticket, order.failure->code,
                 text("there is a hole at ", to_string(*hole), ", and ", order.failure->message));
      break;
    }
  }
  unpark(order.ticket);
}

void Index::handle(const Discard& order) {
  Uncovered answer{order};
  const auto found = steps_.find(order.step_id);
  if (found == steps_.end()) return mail_.to_flow(answer);
  Entry& entry = found->second;
  const auto tickets = parked(order.step_id);
  std::vector<Mosaic::Tile> tiles;
  for (const auto& [id, listed] : entry.blocks) {
    entry.mosaic.find(listed.outline->box, [&, id = id](const Mosaic::Tile& tile) {
      if (tile.owner == id) tiles.push_back(tile);
    });
  }
  entry_bytes_ -= entry.heap_bytes();
  entry.mosaic = {};
  for (const auto& tile : tiles) {
    if (entry.blocks.at(tile.owner).writer != order.writer) {
      entry.mosaic.lay(tile);
      continue;
    }
    answer.elements += tile.box.volume();
    hide(entry, tile.owner, tile.box);
    for (const Ticket ticket : tickets) {
      auto& [probe, missing] = waiting_.at(ticket);
      missing += elements_in(probe.windows, tile.box);
    }
  }
  entry_bytes_ += entry.heap_bytes();
  mail_.to_flow(answer);
}

void Index::handle(const FreeStep& order) {
  const auto entry = steps_.extract(order.step_id);
  if (entry) entry_bytes_ -= entry.mapped().heap_bytes();
  for (const Ticket ticket : parked(order.step_id)) unpark(ticket);
}

void Index::check_invariants() const {
  std::int64_t bytes = 0;
  for (const auto& [step_id, entry] : steps_) {
    bytes += entry.heap_bytes();
    for (const auto& [id, listed] : entry.blocks) {
      std::int64_t visible = 0;
      entry.mosaic.find(listed.outline->box, [&, id = id](const Mosaic::Tile& tile) {
        HETSTAGE_INVARIANT(entry.blocks.contains(tile.owner));
        if (tile.owner == id) visible += tile.box.volume();
      });
      HETSTAGE_INVARIANT(listed.visible == visible && visible > 0);
    }
  }
  for (const auto& [step_id, ticket] : parked_) {
    const auto& [probe, missing] = waiting_.at(ticket);
    HETSTAGE_INVARIANT(probe.step_id == step_id);
    HETSTAGE_INVARIANT(missing > 0 && missing == uncovered(probe.windows, mosaic_of(step_id)));
  }
  HETSTAGE_INVARIANT(parked_.size() == waiting_.size() && bytes == entry_bytes_);
}

void Index::hide(Entry& entry, BlockId id, const Box& box) {
  Listed& listed = entry.blocks.at(id);
  mail_.send(listed.home, Overwritten{id, box});
  if ((listed.visible -= box.volume()) == 0) entry.blocks.erase(id);
}

void Index::answer(const Entry& entry, const Probe& probe) {
  Sighting sighting{probe.ticket, probe.round, mail_.group.self};
  if (probe.windows.empty() || entry.blocks.size() == 1) {
    for (const auto& [id, listed] : entry.blocks) sighting.blocks.push_back(listed.ref(id));
  } else {
    std::set<BlockId> seen;
    for (const Lattice& window : probe.windows) {
      entry.mosaic.find(window.bounds(), [&](const Mosaic::Tile& tile) {
        if (window.within(tile.box)) seen.insert(tile.owner);
      });
    }
    for (const BlockId id : seen) sighting.blocks.push_back(entry.blocks.at(id).ref(id));
  }
  mail_.to_gateway(std::move(sighting));
}

void Index::unpark(Ticket ticket) {
  const auto waiting = waiting_.extract(ticket);
  if (waiting) parked_.erase({waiting.mapped().probe.step_id, ticket});
}

std::vector<Ticket> Index::parked(StepId step_id) const {
  std::vector<Ticket> tickets;
  for (auto next = parked_.lower_bound(Parking{step_id, {}});
       next != parked_.end() && next->first == step_id; ++next) {
    tickets.push_back(next->second);
  }
  return tickets;
}

const Mosaic& Index::mosaic_of(StepId step_id) const {
  static const Mosaic empty;
  const auto entry = steps_.find(step_id);
  return entry == steps_.end() ? empty : entry->second.mosaic;
}

}  // namespace hetstage::server
