#pragma once

#include "server/index/cells.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// At the start of a persistent store, loads the blocks that the last one left, or its share of a
/// backup, and has them indexed.
class StoreRecovery {
 public:
  /// Throws Error if some of that is damaged, unless the rest is to be salvaged.
  StoreRecovery(const StoreContext& context, BlockStore& store);

  void handle(const RecoverBlocks& call);
  void handle(const BlockInserted& receipt);
  void handle(const FreeStep& message);

 private:
  struct Item {
    BlockId id = 0;
    std::string record;
    SpacePtr space;
  };

  void inherit();
  void restore();
  SpacePtr allocate(const BlockRecord& block);
  void lose(const BlockRecord& block, const std::string& cause);
  void index_next_batch();

  const StoreContext& context_;
  BlockStore& store_;
  Cells cells_;
  std::deque<Item> items_;
  std::multimap<StepId, BlockId> lost_;
  std::vector<SpacePtr> lost_spaces_;  ///< Not to be used again while the journal names them.
  std::vector<StepId> steps_;
  std::vector<BlockId> withheld_;
  std::size_t receipts_left_ = 0;
  std::unordered_map<StepId, BlockTotals> totals_;
  BlockId last_block_ = 0;
};

}  // namespace hetstage::server
