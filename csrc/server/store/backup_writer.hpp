#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Writes this store's blocks to a backup, except those that it already has intact.
class BackupWriter {
 public:
  BackupWriter(const StoreContext& context, BlockStore& store) : context_(context), store_(store) {}

  void handle(const PinBlocks&);
  void handle(const WriteBackup& message);

 private:
  struct Job;

  /// A batch at a time, so that the others can be spilled or freed meanwhile.
  void write_next_batch(const std::shared_ptr<Job>& job);

  const StoreContext& context_;
  BlockStore& store_;
};

}  // namespace hetstage::server
