#include "server/store/shelf.hpp"

namespace hetstage::server {
namespace {

bool is_unused(const SpacePtr& space) { return space.use_count() == 1; }

bool is_gone(const std::weak_ptr<Derived>& entry) {
  const auto derived = entry.lock();
  return !derived || !derived->space;
}

}  // namespace

void Shelf::add(const BlockPtr& block) {
  blocks_[block->id] = block;
  steps_[block->step_id].insert(block->id);
  if (block->space && block->space->use == Use::block) in_memory_.insert(block->id);
  if (pinned_) pinned_->push_back(block);
}

void Shelf::begin_pinning() {
  pinned_.emplace();
  for (const auto& [id, block] : blocks_) pinned_->push_back(block);
}

BlockPtr Shelf::find(BlockId id) const {
  const auto found = blocks_.find(id);
  return found == blocks_.end() ? nullptr : found->second;
}

SpacePtr Shelf::house(const std::shared_ptr<Derived>& derived, std::int64_t bytes, bool evict) {
  if (evict) evict_for(bytes);
  return memory_.shortfall(bytes) > 0 ? nullptr : give_space(derived, bytes, Use::replica);
}

SpacePtr Shelf::house_on_disk(const std::shared_ptr<Derived>& derived, std::int64_t bytes) {
  return memory_.disk_room() < bytes ? nullptr : give_space(derived, bytes, Use::spill);
}

SpacePtr Shelf::give_space(const std::shared_ptr<Derived>& derived, std::int64_t bytes, Use use) {
  try {
    derived->space = memory_.take(bytes, use);
  } catch (const Error&) {
    return nullptr;
  }
  track(derived);
  return derived->space;
}

SpacePtr Shelf::take_for_transit(std::int64_t bytes) {
  evict_for(bytes);
  return memory_.take(bytes, Use::transit);
}

void Shelf::track(const std::shared_ptr<Derived>& derived) {
  if (derived_.size() > 2 * derived_after_sweep_ + 16) {
    derived_.remove_if(is_gone);
    derived_after_sweep_ = derived_.size();
  }
  derived_.push_back(derived);
}

void Shelf::evict_for(std::int64_t bytes) {
  auto shortfall = memory_.shortfall(bytes);
  for (auto next = derived_.begin(); shortfall > 0 && next != derived_.end();) {
    const auto derived = next->lock();
    if (!is_gone(*next) &&
        (derived->pending() ? !derived->askers.empty() : is_unused(derived->space))) {
      if (derived->space->use != Use::spill) shortfall -= derived->space->size_bytes();
      derived->drop();
    }
    next = is_gone(*next) ? derived_.erase(next) : std::next(next);
  }
}

bool Shelf::spill_for(std::int64_t bytes) {
  auto shortfall = memory_.shortfall(bytes) - spilling_bytes_;
  auto room = memory_.disk_room();
  std::vector<BlockPtr> victims;
  for (auto next = in_memory_.begin(); shortfall > 0 && room > 0 && next != in_memory_.end();
       ++next) {
    const BlockPtr& block = blocks_.at(*next);
    const auto size_bytes = block->space->size_bytes();
    if (!is_unused(block->space) || size_bytes > room) continue;
    victims.push_back(block);
    shortfall -= size_bytes;
    room -= size_bytes;
  }
  if (shortfall > 0) return false;
  try {
    for (const BlockPtr& block : victims) spill(block);
  } catch (const Error& error) {
    memory_.blame_disk(error.what());
  }
  return spilling_bytes_ > 0;
}

void Shelf::spill(const BlockPtr& block) {
  const SpacePtr from = block->space;
  const SpacePtr to = memory_.take(from->size_bytes(), Use::spill);
  spilling_bytes_ += from->size_bytes();
  context_.workers.submit(
      Lane::io,
      [from, to] {
        to->extent.segment->write(to->extent.offset, from->extent.data(), from->size_bytes());
      },
      [this, block, from, to](const Workers::Outcome& error) {
        spilling_bytes_ -= from->size_bytes();
        if (!error.empty()) return memory_.blame_disk(error);
        try {
          if (find(block->id)) context_.inventory.enter(block->id, block->record, *to);
        } catch (const Error& lack) {
          return memory_.blame_disk(lack.what());
        }
        from->orphan = true;
        block->space = to;
        in_memory_.erase(block->id);
      });
}

void Shelf::handle(const Overwritten& notice) {
  const BlockPtr block = find(notice.block);
  if (!block) return;
  const bool wholly = (block->visible -= notice.box.volume()) == 0;
  const Stale stale{block->step_id, block->id, wholly ? block->image.box : notice.box};
  context_.mail.post(stale);
  for (const NodeId importer : block->importers) context_.mail.send(importer, stale);
  if (wholly) {
    steps_.at(block->step_id).erase(block->id);
    return remove(block->id);
  }
  for (const auto& replica : block->replicas) {
    if (replica->image.box.intersects(notice.box)) replica->drop();
  }
}

void Shelf::handle(const FreeStep& order) {
  const auto step = steps_.extract(order.step_id);
  if (!step) return;
  for (const BlockId id : step.mapped()) remove(id);
}

void Shelf::remove(BlockId id) {
  const auto entry = blocks_.extract(id);
  const Block& block = *entry.mapped();
  context_.inventory.erase(id);
  if (block.space) block.space->orphan = true;
  if (block.loan) context_.mail.post(Returned{*block.loan});
  for (const auto& replica : block.replicas) replica->drop();
  in_memory_.erase(id);
}

}  // namespace hetstage::server
