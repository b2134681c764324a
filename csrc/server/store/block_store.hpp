#pragma once

#include <list>
#include <map>

#include "server/store/block.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// This server's blocks and what it has derived from any, and how they make room for others.
class BlockStore {
 public:
  explicit BlockStore(const StoreContext& context) : context_(context), memory_(context.memory) {}

  /// A block that is not on the shelf yet.
  BlockPtr make_block(BlockId id, StepId step_id, const wire::ElementType& type, const Box& box,
                      const Dims& order, SpacePtr space, std::string record = {});
  /// Again for a lent block when it gets its space.
  void add(const BlockPtr& block);
  /// Null if it has been overwritten or freed.
  BlockPtr find(BlockId id) const;

  /// Space for something derived, which is from then on among the first to go; null if there is no
  /// room. With `evict`, older ones make room for it.
  SpacePtr allocate_derived(const std::shared_ptr<DerivedData>& derived, std::int64_t bytes,
                            bool evict);
  /// The same in the spill folder, for what a reader cannot make itself.
  SpacePtr allocate_derived_on_disk(const std::shared_ptr<DerivedData>& derived,
                                    std::int64_t bytes);

  /// Drops derived data that nobody uses, oldest first, and stops conversions ahead, if that helps
  /// `bytes` to fit.
  void evict_for(std::int64_t bytes);

  /// Starts moving the oldest blocks that nobody uses to disk, if that can make `bytes` fit.
  /// Returns whether enough is on its way.
  bool spill_for(std::int64_t bytes);

  /// Space for what is on its way to or from another server. Throws Error if the system refuses.
  SpacePtr take_for_transit(std::int64_t bytes);
  /// Makes it one of the first to go.
  void track(const std::shared_ptr<DerivedData>& derived);

  /// Gives all blocks that are on the shelf at any time between these two.
  void begin_pinning();
  std::deque<BlockPtr> end_pinning() { return *std::exchange(pinned_, std::nullopt); }

  void handle(const BlockOverwritten& notice);
  void handle(const FreeStep& message);

  /// Of the records of its blocks.
  std::int64_t metadata_bytes() const {
    return record_bytes_ + context_.block_metadata.heap_bytes();
  }
  void check_invariants() const;

 private:
  SpacePtr give_space(const std::shared_ptr<DerivedData>& derived, std::int64_t bytes, Use use);
  void remove(BlockId id);
  /// The next block in `spillable_` from this id on, after moving one there if need be.
  BlockPtr next_spillable(BlockId from);
  void spill(const BlockPtr& block);

  const StoreContext& context_;
  MemoryBudget& memory_;
  std::map<BlockId, BlockPtr> blocks_;
  /// But for the block after which a step is named, which is often its only one.
  std::set<std::pair<StepId, BlockId>> by_step_;
  std::int64_t record_bytes_ = 0;

  /// A block in memory that is older than `unexamined_` is in one of these sets, or
  /// comes back when its leases end. So no search passes a block in view twice.
  std::set<BlockId> spillable_;
  std::set<BlockId> spilling_;
  BlockId unexamined_ = 0;

  /// Oldest first. Those in view leave it likewise.
  std::list<std::weak_ptr<DerivedData>> derived_;
  std::size_t derived_after_sweep_ = 0;
  std::int64_t spilling_bytes_ = 0;
  std::optional<std::deque<BlockPtr>> pinned_;
};

}  // namespace hetstage::server
