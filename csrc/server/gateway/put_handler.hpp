#pragma once

#include "server/gateway/leases.hpp"
#include "server/store/block_store.hpp"
#include "server/transfer/bulk_transfer.hpp"

namespace hetstage::server {

/// The gateway's side of a put: asks flow control to admit it, and passes it to its store. If the
/// store is another server, this takes the client's bytes and relays them.
class PutHandler {
 public:
  PutHandler(const StoreContext& context, BlockStore& store, Leases& leases, BulkTransfer& transfer)
      : context_(context),
        mail_(context.mail),
        store_(store),
        leases_(leases),
        transfer_(transfer) {}

  void handle(From<wire::Put>& request);
  void handle(const From<wire::Lend>& request);
  void handle(const From<wire::Reclaim>& request);
  void handle(PutAdmitted& admitted);
  void handle(const PutPlaced& notice);
  void handle(const From<wire::Commit>& request);
  void handle(const PutDone& notice);
  void handle(const Answer& answer);

  /// Passes the cancellation to the put's store or, if no store has it yet, to flow control.
  void handle(const Cancel& cancel);

 private:
  struct PendingPut {
    ClientId client;
    NodeId store = 0;
    std::optional<wire::Put> put;  ///< Until it is admitted.
    bool reserve = false;
    bool is_loan = false;
    SpacePtr buffer;
  };

  const StoreContext& context_;
  Mailbox& mail_;
  BlockStore& store_;
  Leases& leases_;
  BulkTransfer& transfer_;
  ByRequest<PendingPut> puts_;
};

}  // namespace hetstage::server
