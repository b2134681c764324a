#pragma once

#include "server/flow/streams/read_control.hpp"
#include "server/flow/flow_recovery.hpp"

namespace hetstage::server {

/// Flow control: which steps exist, who may put and get them when, and when they go. It has no
/// socket, thread or clock. This class answers for the whole; its members follow the requests.
class Flow {
 public:
  /// With a journal, it goes on from what that has.
  Flow(const Config& config, Mailbox& mail, Journal* journal, AttrStore& attrs);

  void handle(const From<wire::Delete>& request);
  void handle(const From<wire::List>& request);
  void handle(const From<wire::Inspect>& request);
  void handle(const Echo& echo);

  /// Lets waiting requests go on. To be called whenever the mailbox has run empty.
  void revisit();
  /// Brings the journal up to date. To be called before answers leave the server.
  void commit();

  std::int64_t metadata_bytes() const { return ledger_.metadata_bytes(); }
  void check_invariants() { ledger_.check_invariants(); }

  /// For a backup: the journal's entries, and which blocks go with them.
  std::pair<std::vector<Journal::Entry>, Cut> snapshot();

 private:
  struct Inspection {
    Who who;
    wire::Inspect request;
    NodeId echoes_left = 0;
  };

  wire::Status status(const Who& who, const wire::Inspect& request);

  Ledger ledger_;
  ByTicket<Inspection> inspections_;
  std::vector<Ticket> echoed_;  ///< The inspections that are due.

 public:
  Files files{ledger_};
  Transactions transactions{ledger_};
  Tasks tasks{ledger_, files, transactions};
  Admission admission{ledger_, transactions};
  Reads reads{ledger_, files};
  Recovery recovery;
};

}  // namespace hetstage::server
