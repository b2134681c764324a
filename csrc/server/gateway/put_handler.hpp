#pragma once

#include "server/transfer/bulk_transfer.hpp"
#include "server/gateway/leases.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// The gateway's side of a put: has it admitted, and passes it to its store. If that is another
/// server, it takes the client's bytes and sends them on.
class Gate {
 public:
  Gate(const Context& context, Shelf& shelf, Leases& leases, Freight& freight)
      : context_(context), mail_(context.mail), shelf_(shelf), leases_(leases), freight_(freight) {}

  void handle(From<wire::Put>& request);
  void handle(const From<wire::Lend>& request);
  void handle(const From<wire::Reclaim>& request);
  void handle(Admitted& admitted);
  void handle(const Lodged& notice);
  void handle(const From<wire::Commit>& request);
  void handle(const Accepted& notice);
  void handle(const Answer& answer);

  /// Tells whoever has the cancelled request in hand: its store, or else flow control.
  void handle(const Cancel& cancel);

 private:
  struct Passing {
    Who who;
    NodeId store = 0;
    std::optional<wire::Put> put;  ///< Until it is admitted.
    bool reserve = false;
    bool is_loan = false;
    SpacePtr buffer;
  };

  const Context& context_;
  Mailbox& mail_;
  Shelf& shelf_;
  Leases& leases_;
  Freight& freight_;
  ByTicket<Passing> passing_;
};

}  // namespace hetstage::server
