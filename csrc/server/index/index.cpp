#include "server/index/index.hpp"

#include "base/invariant.hpp"
#include "base/text.hpp"

namespace hetstage::server {
namespace {

std::int64_t elements_in(const std::vector<Hyperslab>& windows, const Box& box) {
  std::int64_t elements = 0;
  for (const Hyperslab& window : windows) {
    if (const auto part = window.within(box)) elements += part->volume();
  }
  return elements;
}

std::int64_t uncovered(const std::vector<Hyperslab>& windows, const BoxOverlay& overlay) {
  std::int64_t elements = 0;
  for (const Hyperslab& window : windows) elements += window.volume() - overlay.covered(window);
  return elements;
}

}  // namespace

std::int64_t Index::Entry::heap_bytes() const {
  if (blocks.empty()) return 0;
  return hash_node_bytes<std::pair<StepId, Entry>> + allocation_bytes(overlay.capacity_bytes()) +
         blocks.size() * tree_node_bytes<std::pair<BlockId, Listed>>;
}

void Index::handle(const InsertBlock& record) {
  Entry& entry = steps_[record.step_id];
  const BlockId id = record.block.id;
  const BlockRef& block = record.block;
  const auto matches = [&](const Geometry& known) {
    return known.box == block.box && known.order == block.order;
  };
  const auto make = [&] { return Geometry{block.box, block.order}; };
  entry_bytes_ -= entry.heap_bytes();
  entry.blocks[id] = {geometries_.intern(hash_of(block.box), matches, make), record.cut.volume(),
                      block.home, record.writer, record.rank};
  const auto covered_before = entry.overlay.lay({record.cut, id});
  std::int64_t new_elements = record.cut.volume();
  for (const auto& tile : covered_before) {
    new_elements -= tile.box.volume();
    // Records reach different cells in different orders, and all must agree on which block wins.
    if (tile.owner > id) entry.overlay.lay(tile);
    hide(entry, std::min(tile.owner, id), tile.box);
  }
  entry_bytes_ += entry.heap_bytes();
  for (const RequestKey key : blocked_probes(record.step_id)) {
    auto& [probe, missing] = waiting_.at(key);
    missing -= elements_in(probe.windows, record.cut);
    for (const auto& tile : covered_before) missing += elements_in(probe.windows, tile.box);
    if (missing > 0) continue;
    answer(entry, probe);
    remove_blocked(key);
  }
  mail_.send(record.block.home, BlockInserted{record.key, new_elements});
}

void Index::handle(const Probe& probe) {
  remove_blocked(probe.key);
  const auto entry = steps_.find(probe.step_id);
  const auto missing = uncovered(probe.windows, overlay_of(probe.step_id));
  if (missing == 0) return entry == steps_.end() ? answer({}, probe) : answer(entry->second, probe);
  blocked_.emplace(probe.step_id, probe.key);
  waiting_[probe.key] = {probe, missing};
  mail_.to_gateway(ProbeBlocked{probe.key, probe.round});
}

void Index::handle(const CancelProbe& message) {
  const auto found = waiting_.find(message.key);
  if (found == waiting_.end()) return;
  const Probe& probe = found->second.probe;
  for (std::size_t next = 0; message.failure && next < probe.windows.size(); ++next) {
    if (const auto hole = overlay_of(probe.step_id).hole(probe.windows[next])) {
      mail_.fail(message.key, message.failure->code,
                 text("there is a hole at ", to_string(*hole), ", and ", message.failure->message));
      break;
    }
  }
  remove_blocked(message.key);
}

void Index::handle(const DiscardBlocks& message) {
  BlocksDiscarded answer{message};
  const auto found = steps_.find(message.step_id);
  if (found == steps_.end()) return mail_.to_flow(answer);
  Entry& entry = found->second;
  const auto keys = blocked_probes(message.step_id);
  std::vector<BoxOverlay::Tile> tiles;
  for (const auto& [id, listed] : entry.blocks) {
    entry.overlay.find(listed.geometry->box, [&, id = id](const BoxOverlay::Tile& tile) {
      if (tile.owner == id) tiles.push_back(tile);
    });
  }
  entry_bytes_ -= entry.heap_bytes();
  entry.overlay = {};
  for (const auto& tile : tiles) {
    if (entry.blocks.at(tile.owner).writer != message.writer) {
      entry.overlay.lay(tile);
      continue;
    }
    answer.elements += tile.box.volume();
    hide(entry, tile.owner, tile.box);
    for (const RequestKey key : keys) {
      auto& [probe, missing] = waiting_.at(key);
      missing += elements_in(probe.windows, tile.box);
    }
  }
  entry_bytes_ += entry.heap_bytes();
  mail_.to_flow(answer);
}

void Index::handle(const FreeStep& message) {
  const auto entry = steps_.extract(message.step_id);
  if (entry) entry_bytes_ -= entry.mapped().heap_bytes();
  for (const RequestKey key : blocked_probes(message.step_id)) remove_blocked(key);
}

void Index::check_invariants() const {
  std::int64_t bytes = 0;
  for (const auto& [step_id, entry] : steps_) {
    bytes += entry.heap_bytes();
    for (const auto& [id, listed] : entry.blocks) {
      std::int64_t visible = 0;
      entry.overlay.find(listed.geometry->box, [&, id = id](const BoxOverlay::Tile& tile) {
        HETSTAGE_INVARIANT(entry.blocks.contains(tile.owner));
        if (tile.owner == id) visible += tile.box.volume();
      });
      HETSTAGE_INVARIANT(listed.visible == visible && visible > 0);
    }
  }
  for (const auto& [step_id, key] : blocked_) {
    const auto& [probe, missing] = waiting_.at(key);
    HETSTAGE_INVARIANT(probe.step_id == step_id);
    HETSTAGE_INVARIANT(missing > 0 && missing == uncovered(probe.windows, overlay_of(step_id)));
  }
  HETSTAGE_INVARIANT(blocked_.size() == waiting_.size() && bytes == entry_bytes_);
}

void Index::hide(Entry& entry, BlockId id, const Box& box) {
  Listed& listed = entry.blocks.at(id);
  mail_.send(listed.home, BlockOverwritten{id, box});
  if ((listed.visible -= box.volume()) == 0) entry.blocks.erase(id);
}

void Index::answer(const Entry& entry, const Probe& probe) {
  ProbeReply reply{probe.key, probe.round, mail_.group.self};
  if (probe.windows.empty() || entry.blocks.size() == 1) {
    for (const auto& [id, listed] : entry.blocks) reply.blocks.push_back(listed.ref(id));
  } else {
    std::vector<BlockId> seen;
    for (const Hyperslab& window : probe.windows) {
      const bool is_dense = window.dense();
      entry.overlay.find(window.bounds(), [&](const BoxOverlay::Tile& tile) {
        if (is_dense || window.within(tile.box)) seen.push_back(tile.owner);
      });
    }
    std::ranges::sort(seen);
    seen.erase(std::unique(seen.begin(), seen.end()), seen.end());
    reply.blocks.reserve(seen.size());
    for (const BlockId id : seen) reply.blocks.push_back(entry.blocks.at(id).ref(id));
  }
  mail_.to_gateway(std::move(reply));
}

void Index::remove_blocked(RequestKey key) {
  const auto waiting = waiting_.extract(key);
  if (waiting) blocked_.erase({waiting.mapped().probe.step_id, key});
}

std::vector<RequestKey> Index::blocked_probes(StepId step_id) const {
  std::vector<RequestKey> keys;
  for (auto next = blocked_.lower_bound(BlockedProbe{step_id, {}});
       next != blocked_.end() && next->first == step_id; ++next) {
    keys.push_back(next->second);
  }
  return keys;
}

const BoxOverlay& Index::overlay_of(StepId step_id) const {
  static const BoxOverlay empty;
  const auto entry = steps_.find(step_id);
  return entry == steps_.end() ? empty : entry->second.overlay;
}

}  // namespace hetstage::server
