#pragma once

#include "server/gateway/leases.hpp"
#include "server/store/block_store.hpp"
#include "server/transfer/bulk_transfer.hpp"

namespace hetstage::server {

/// The gateway's side of a put: has it admitted, and passes it to its store. If that is another
/// server, it takes the client's bytes and sends them on.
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

  /// Tells whoever has the cancelled request in hand: its store, or else flow control.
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
