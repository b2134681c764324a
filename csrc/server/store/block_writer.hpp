#pragma once

#include "server/convert/layout_policy.hpp"
#include "server/index/index_insert.hpp"
#include "server/store/gpu_store.hpp"
#include "server/transfer/announcer.hpp"

namespace hetstage::server {

/// The store's side of a put: gets it space, has that filled, stores the block and has it indexed.
/// A lent block is stored without space, and goes through the same steps if it is recalled.
class BlockWriter {
 public:
  BlockWriter(const StoreContext& context, BlockStore& store, Leases& leases,
              BulkTransfer& transfer, LayoutPolicy& layouts)
      : context_(context),
        mail_(context.mail),
        journal_(context.journal),
        store_(store),
        leases_(leases),
        transfer_(transfer),
        layouts_(layouts),
        index_insert(context.mail),
        announcer(context.mail),
        allocator(context, store, leases, transfer, [this](RequestKey key, SpacePtr space) {
          gpus.is_download(key) ? gpus.fill(key, space) : hand_over(key, std::move(space));
        }) {}

  void handle(StorePut& request);
  void handle(const From<wire::Commit>& request);
  void handle(const PutData& message);
  void handle(const AbortPut& message);
  void handle(const RecallLoan& message) { recall(message.key); }
  void handle(const LoanReturned& notice);
  void handle(const ResolveWithheld& message);

  /// Whether the part's elements are here and checked. If not, it starts on that; ask again after
  /// the next event. Throws Error if they are lost or damaged.
  bool ensure_readable(BlockPart& part);

 private:
  struct PendingWrite {
    StorePut to_store;
    BlockPtr lent;  ///< Set if the key is that of a loan.
    bool recalled = false;
    SpacePtr space;    ///< Once the client may write to it.
    SpacePtr vacated;  ///< A reserved place that the block has left to the program.
  };

  void find_room(const PendingWrite& write);
  void find_room_on_host(const PendingWrite& write);
  void recall(RequestKey loan);
  void hand_over(RequestKey key, SpacePtr space);
  void commit(RequestKey key);
  /// Commits a late put if its digest is the expected one, and fails it otherwise.
  void compare(PendingWrite& write);
  void refuse(RequestKey key, const std::string& how);
  BlockPtr store_block(StorePut& to_store, SpacePtr space, std::string record = {});

  const StoreContext& context_;
  Mailbox& mail_;
  BlockJournal& journal_;
  BlockStore& store_;
  Leases& leases_;
  BulkTransfer& transfer_;
  LayoutPolicy& layouts_;
  ByRequest<PendingWrite> writes_;

 public:
  IndexInsert index_insert;
  Announcer announcer;
  SpaceAllocator allocator;
  GpuStore gpus{context_, store_, leases_, allocator};
};

}  // namespace hetstage::server
