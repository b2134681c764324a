#pragma once

#include "server/store/block_store.hpp"
#include "server/transfer/bulk_transfer.hpp"

namespace hetstage::server {

/// Brings elements of other servers' blocks here, each once however many readers want it, and keeps
/// these *mirrors* until they are overwritten or freed, or their memory is needed.
class Importer {
 public:
  Importer(const StoreContext& context, BlockStore& store, BulkTransfer& transfer)
      : context_(context), store_(store), transfer_(transfer) {}

  /// Appends the parts that make up the fragment. Their replicas may be pending; if one is then
  /// dropped without a failure, its block has been overwritten or freed.
  void obtain(const Access& access, const Fragment& fragment, const Arrangement& wanted,
              std::int64_t element_bytes, std::vector<BlockPart>& parts) {
    find_or_fetch(access, fragment, wanted, element_bytes, false, parts);
  }
  /// Makes the same mirrors for nobody yet. If that fails, whoever waits for them tries again.
  void prefetch(const Access& access, const Fragment& fragment, const Arrangement& wanted,
                std::int64_t element_bytes);

  void handle(FetchReply& notice);
  void handle(const InvalidateCopies& notice);
  void handle(const FreeStep& message) { steps_.erase(message.step_id); }
  void handle(const AnnouncedStepFreed& notice) { steps_.erase(notice.step_id); }

 private:
  struct Mirror {
    ReplicaPtr replica;
    /// For strided elements, which it holds packed: their place in the array.
    std::optional<Hyperslab> packed;
  };
  struct PendingFetch {
    ReplicaPtr replica;
    bool is_prefetch = false;
  };

  void find_or_fetch(const Access& access, const Fragment& fragment, const Arrangement& wanted,
                     std::int64_t element_bytes, bool is_prefetch, std::vector<BlockPart>& parts);
  ReplicaPtr fetch(const Access& access, const BlockRef& block, const Hyperslab& part,
                   BoxLayout layout, bool is_prefetch);
  /// Takes it off the list, and returns its replica.
  ReplicaPtr end_fetch(std::uint64_t serial);
  void abandon_fetch(std::uint64_t serial, const std::optional<wire::Failure>& failure);

  const StoreContext& context_;
  BlockStore& store_;
  BulkTransfer& transfer_;
  std::unordered_map<StepId, std::map<BlockId, std::vector<Mirror>>> steps_;
  std::map<std::uint64_t, PendingFetch> fetches_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace hetstage::server
