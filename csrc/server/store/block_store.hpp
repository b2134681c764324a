#pragma once

#include <list>
#include <map>

#include "server/store/block.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// This server's blocks and derived data, with their eviction and spilling.
class BlockStore {
 public:
  explicit BlockStore(const StoreContext& context) : context_(context), memory_(context.memory) {}

  /// The block is not in the store until `add`.
  BlockPtr make_block(BlockId id, StepId step_id, const wire::ElementType& type, const Box& box,
                      const Dims& order, SpacePtr space, std::string record = {});
  /// Call again for a block that was lent or on a GPU, when it gets its space on the host.
  void add(const BlockPtr& block);
  /// Null if it has been overwritten or freed.
  BlockPtr find(BlockId id) const;

  /// Allocates evictable space; null if there is no room. With `evict`, older derived data makes
  /// room.
  SpacePtr allocate_derived(const std::shared_ptr<DerivedData>& derived, std::int64_t bytes,
                            bool evict);
  /// The same in the spill folder, for a result that the reader cannot compute itself.
  SpacePtr allocate_derived_on_disk(const std::shared_ptr<DerivedData>& derived,
                                    std::int64_t bytes);

  /// Evicts unused derived data, oldest first, and cancels prefetches, until `bytes` fit.
  void evict_for(std::int64_t bytes);

  /// Starts spilling the oldest unused blocks, if that can make `bytes` fit. Returns whether the
  /// caller should wait for it.
  bool spill_for(std::int64_t bytes);

  /// Space for what is on its way to or from another server. Throws Error if the system refuses.
  SpacePtr take_for_transit(std::int64_t bytes);
  /// Makes it evictable.
  void track(const std::shared_ptr<DerivedData>& derived);

  /// For a backup: `end_pinning` returns every block that was in the store between the two calls.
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
  /// Omits each step's first block, which has the step's id and is often its only one.
  std::set<std::pair<StepId, BlockId>> by_step_;
  std::int64_t record_bytes_ = 0;

  /// A block in memory with an id below `unexamined_` is in one of these two sets, or is leased and
  /// re-enters `spillable_` when its leases end. So no search examines a leased block twice.
  std::set<BlockId> spillable_;
  std::set<BlockId> spilling_;
  BlockId unexamined_ = 0;

  /// Oldest first. Leased entries are taken out, and re-enter when their leases end.
  std::list<std::weak_ptr<DerivedData>> derived_;
  std::size_t derived_after_sweep_ = 0;
  std::int64_t spilling_bytes_ = 0;
  std::optional<std::deque<BlockPtr>> pinned_;
};

}  // namespace hetstage::server
