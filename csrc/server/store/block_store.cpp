#include "server/store/block_store.hpp"

namespace hetstage::server {
namespace {

bool is_unused(const SpacePtr& space) { return space.use_count() == 1; }

bool is_gone(const std::weak_ptr<DerivedData>& entry) {
  const auto derived = entry.lock();
  return !derived || !derived->space;
}

bool is_in_memory(const Block& block) { return block.space && !block.space->on_disk(); }

std::int64_t record_bytes(const Block& block) {
  return shared_bytes<Block> + tree_node_bytes<std::pair<BlockId, BlockPtr>> +
         (block.id != block.step_id) * tree_node_bytes<std::pair<StepId, BlockId>> +
         (block.record ? allocation_bytes(sizeof *block.record) + heap_bytes(*block.record) : 0);
}

}  // namespace

BlockPtr BlockStore::make_block(BlockId id, StepId step_id, const wire::ElementType& type,
                                const Box& box, const Dims& order, SpacePtr space,
                                std::string record) {
  const auto matches = [&](const BlockMetadata& form) {
    return form.layout.box == box && form.layout.arrangement.order == order && form.type == type;
  };
  const auto make = [&] { return BlockMetadata{type, BoxLayout(box, {order}, type.size_bytes)}; };
  auto form = context_.block_metadata.intern(hash_of(box, std::hash<std::string>()(type.text)),
                                             matches, make);
  const auto block = std::make_shared<Block>(id, step_id, std::move(form));
  (space && space->on_gpu() ? block->gpu_space : block->space) = std::move(space);
  if (!record.empty()) block->record = std::make_unique<std::string>(std::move(record));
  return block;
}

void BlockStore::add(const BlockPtr& block) {
  if (blocks_.try_emplace(block->id, block).second) record_bytes_ += record_bytes(*block);
  if (block->id != block->step_id) by_step_.emplace(block->step_id, block->id);
  if (block->id < unexamined_ && is_in_memory(*block)) spillable_.insert(block->id);
  if (pinned_) pinned_->push_back(block);
}

void BlockStore::begin_pinning() {
  pinned_.emplace();
  for (const auto& [id, block] : blocks_) pinned_->push_back(block);
}

BlockPtr BlockStore::find(BlockId id) const {
  const auto found = blocks_.find(id);
  return found == blocks_.end() ? nullptr : found->second;
}

SpacePtr BlockStore::allocate_derived(const std::shared_ptr<DerivedData>& derived,
                                      std::int64_t bytes, bool evict) {
  if (evict) evict_for(bytes);
  return memory_.shortfall(bytes) > 0 ? nullptr : give_space(derived, bytes, Use::replica);
}

SpacePtr BlockStore::allocate_derived_on_disk(const std::shared_ptr<DerivedData>& derived,
                                              std::int64_t bytes) {
  return memory_.disk_room() < bytes ? nullptr : give_space(derived, bytes, Use::spill);
}

SpacePtr BlockStore::give_space(const std::shared_ptr<DerivedData>& derived, std::int64_t bytes,
                                Use use) {
  try {
    derived->space = memory_.take(bytes, use);
  } catch (const Error&) {
    return nullptr;
  }
  track(derived);
  return derived->space;
}

SpacePtr BlockStore::take_for_transit(std::int64_t bytes) {
  evict_for(bytes);
  return memory_.take(bytes, Use::transit);
}

void BlockStore::track(const std::shared_ptr<DerivedData>& derived) {
  if (derived_.size() > 2 * derived_after_sweep_ + 16) {
    derived_.remove_if(is_gone);
    derived_after_sweep_ = derived_.size();
  }
  derived_.push_back(derived);
}

void BlockStore::evict_for(std::int64_t bytes) {
  auto shortfall = memory_.shortfall(bytes);
  for (auto next = derived_.begin(); shortfall > 0 && next != derived_.end();) {
    const auto derived = next->lock();
    const bool is_leased = !is_gone(*next) && derived->space->is_leased();
    if (is_leased) {
      memory_.after_leases(*derived->space, [this, entry = *next] { derived_.push_front(entry); });
    } else if (!is_gone(*next) && (derived->pending() ? !derived->prefetched_for.empty()
                                                      : is_unused(derived->space))) {
      if (!derived->space->on_disk()) shortfall -= derived->space->size_bytes();
      derived->drop();
    }
    next = is_leased || is_gone(*next) ? derived_.erase(next) : std::next(next);
  }
}

BlockPtr BlockStore::next_spillable(BlockId from) {
  if (const auto found = spillable_.lower_bound(from); found != spillable_.end()) {
    return blocks_.at(*found);
  }
  for (auto next = blocks_.lower_bound(unexamined_); next != blocks_.end(); ++next) {
    unexamined_ = next->first + 1;
    if (!is_in_memory(*next->second)) continue;
    spillable_.insert(next->first);
    return next->second;
  }
  return nullptr;
}

bool BlockStore::spill_for(std::int64_t bytes) {
  auto shortfall = memory_.shortfall(bytes) - spilling_bytes_;
  auto room = memory_.disk_room();
  if (shortfall > std::min(room, memory_.unleased_bytes())) return false;
  std::vector<BlockPtr> victims;
  for (BlockId from = 0; shortfall > 0;) {
    const BlockPtr block = next_spillable(from);
    if (!block) return false;
    const BlockId id = block->id;
    const auto size_bytes = block->space->size_bytes();
    from = id + 1;
    if (block->space->is_leased()) {
      spillable_.erase(id);
      memory_.after_leases(*block->space, [this, id] {
        if (blocks_.contains(id)) spillable_.insert(id);
      });
    } else if (size_bytes > room) {
      // The disk is nearly full. Rather than look for small blocks, put the new one there.
      if (bytes > 0 && bytes <= memory_.disk_room()) return false;
    } else if (is_unused(block->space)) {
      victims.push_back(block);
      shortfall -= size_bytes;
      room -= size_bytes;
    }
  }
  try {
    for (const BlockPtr& block : victims) spill(block);
  } catch (const Error& error) {
    memory_.note_disk_error(error.what());
  }
  return spilling_bytes_ > 0;
}

void BlockStore::spill(const BlockPtr& block) {
  const SpacePtr from = block->space;
  const SpacePtr to = memory_.take(from->size_bytes(), Use::spill);
  const auto sums = std::make_shared<Checksums>();
  spilling_bytes_ += from->size_bytes();
  spilling_.insert(spillable_.extract(block->id));
  context_.workers.submit(
      WorkKind::io, [from, to, sums] { *sums = to->write(from->extent.data()); },
      [this, block, from, to, sums](const Workers::Outcome& error) {
        spilling_bytes_ -= from->size_bytes();
        spilling_.erase(block->id);
        const bool is_held = blocks_.contains(block->id);
        try {
          if (!error.empty()) throw Error(ErrorCode::full, error);
          to->set_checksums(std::move(*sums));
          if (is_held && block->record) context_.journal.enter(block->id, *block->record, *to);
        } catch (const Error& lack) {
          if (is_held) spillable_.insert(block->id);
          return memory_.note_disk_error(lack.what());
        }
        from->orphan();
        block->space = to;
      });
}

void BlockStore::handle(const BlockOverwritten& notice) {
  const BlockPtr block = find(notice.block);
  if (!block) return;
  const bool wholly = (block->visible -= notice.box.volume()) == 0;
  const InvalidateCopies stale{block->step_id, block->id, wholly ? block->layout.box : notice.box};
  context_.mail.post(stale);
  for (const NodeId importer : block->importers) context_.mail.send(importer, stale);
  HETSTAGE_INVARIANT(block->visible >= 0);
  if (wholly) return remove(block->id);
  for (const auto& replica : block->replicas) {
    if (replica->layout.box.intersects(notice.box)) replica->drop();
  }
}

void BlockStore::handle(const FreeStep& message) {
  const StepId step_id = message.step_id;
  if (const BlockPtr first = find(step_id); first && first->step_id == step_id) remove(first->id);
  for (auto next = by_step_.lower_bound({step_id, 0});
       next != by_step_.end() && next->first == step_id;) {
    remove(next++->second);
  }
}

void BlockStore::remove(BlockId id) {
  const auto entry = blocks_.extract(id);
  const Block& block = *entry.mapped();
  context_.journal.erase(id);
  if (block.space) block.space->orphan();
  if (block.loan) context_.mail.post(LoanReturned{*block.loan});
  for (const auto& replica : block.replicas) replica->drop();
  by_step_.erase({block.step_id, id});
  spillable_.erase(id);
  record_bytes_ -= record_bytes(block);
}

void BlockStore::check_invariants() const {
  std::int64_t bytes = 0, spilling_bytes = 0;
  std::size_t listed = 0, spillable = 0;
  for (const auto& [id, block] : blocks_) {
    bytes += record_bytes(*block);
    listed += by_step_.count({block->step_id, id});
    HETSTAGE_INVARIANT(by_step_.contains({block->step_id, id}) == (id != block->step_id));
    HETSTAGE_INVARIANT(0 < block->visible && block->visible <= block->layout.box.volume());
    if (!block->space) continue;
    const Space& space = *block->space;
    HETSTAGE_INVARIANT(!space.is_orphan() && space.size_bytes() == block->layout.size_bytes);
    if (space.on_disk()) {
      HETSTAGE_INVARIANT(space.checksums().size() == checksum_count(space.size_bytes()));
      continue;
    }
    spillable += spillable_.count(id);
    spilling_bytes += spilling_.count(id) * space.size_bytes();
    HETSTAGE_INVARIANT(spillable_.count(id) + spilling_.count(id) + memory_.is_watched(space) ==
                       (id < unexamined_));
  }
  HETSTAGE_INVARIANT(bytes == record_bytes_);
  HETSTAGE_INVARIANT(listed == by_step_.size() && spillable == spillable_.size());
  HETSTAGE_INVARIANT(spilling_bytes <= spilling_bytes_ && spilling_.empty() == !spilling_bytes_);
}

}  // namespace hetstage::server
