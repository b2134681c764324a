#pragma once

// The further messages of a persistent service.
//
//   start   FlowRecovery -RecoverBlocks-> StoreRecovery -InsertBlock-> Index -BlockInserted->
//           StoreRecovery -BlocksRecovered-> FlowRecovery
//   backup  BackupCoordinator -PinBlocks-> BackupWriter -BlocksPinned-> BackupCoordinator
//           -WriteBackup-> BackupWriter -BackupWritten-> BackupCoordinator

#include "server/core/ids.hpp"

namespace hetstage::server {

/// To the stores: index the blocks of these steps (sorted), and drop all other blocks.
struct RecoverBlocks {
  std::vector<StepId> steps;
  std::vector<BlockId>
      withheld;  ///< Blocks of open transactions, to keep but not to index. Sorted.
  HETSTAGE_FIELDS(steps, withheld)
};

/// A summary of the blocks that were found for one step.
struct BlockTotals {
  StepId step_id = 0;
  std::int64_t new_elements = 0;
  std::optional<wire::ElementType> type;  ///< None if there is no block.
  std::optional<Dims> shape;
  Dims reach;
  std::vector<std::string> attrs;
  std::string damage;
  HETSTAGE_FIELDS(step_id, new_elements, type, shape, reach, attrs, damage)

  /// Records damage if the blocks do not have this dtype, shape and number of axes.
  void expect(const wire::ElementType& their_type, const std::optional<Dims>& their_shape,
              std::size_t ndim) {
    if (!type || (type == their_type && shape == their_shape && reach.size() == ndim)) return;
    damage = "its blocks are of different arrays";
  }

  void add(BlockTotals more) {
    new_elements += more.new_elements;
    if (!type) std::tie(type, shape, reach) = std::tie(more.type, more.shape, more.reach);
    if (more.type) expect(*more.type, more.shape, more.reach.size());
    for (std::size_t axis = 0; axis < std::min(reach.size(), more.reach.size()); ++axis) {
      reach[axis] = std::max(reach[axis], more.reach[axis]);
    }
    for (auto& text : more.attrs) {
      if (std::ranges::count(attrs, text) == 0) attrs.push_back(std::move(text));
    }
    if (damage.empty()) damage = std::move(more.damage);
  }
};

struct BlocksRecovered {
  std::vector<BlockTotals> totals_by_step;
  BlockId last_block = 0;
  HETSTAGE_FIELDS(totals_by_step, last_block)
};

/// To the stores: keep all present and future blocks for a backup, even if they are overwritten.
struct PinBlocks {};

struct BlocksPinned {};

/// Selects a backup's blocks: those of `steps` (sorted) up to `last_block`. All stores were pinning
/// by then, so with any block the backup has every put that returned before that one began.
struct BackupCut {
  std::vector<StepId> steps;
  BlockId last_block = 0;
  std::vector<BlockId> withheld;  ///< Those of open transactions are left out. Sorted.
  HETSTAGE_FIELDS(steps, last_block, withheld)
};

struct WriteBackup {
  std::string folder;
  BackupCut cut;
  HETSTAGE_FIELDS(folder, cut)
};

/// A block whose bytes on disk are not those that were put.
struct DamagedBlock {
  StepId step_id = 0;
  std::string description;
  HETSTAGE_FIELDS(step_id, description)
};

struct BackupWritten {
  std::string blocks;  ///< The stored PackedBlock records, for the manifest.
  std::int64_t new_bytes = 0;
  std::string failure;
  std::vector<DamagedBlock> damaged;  ///< These have been left out.
  HETSTAGE_FIELDS(blocks, new_bytes, failure, damaged)
};

}  // namespace hetstage::server
