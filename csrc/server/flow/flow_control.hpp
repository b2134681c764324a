#pragma once

#include "server/flow/flow_recovery.hpp"
#include "server/flow/streams/read_control.hpp"

namespace hetstage::server {

/// Flow control: which steps exist, who may put and get them when, and when they are freed. It has
/// no socket, thread or clock. Its public members each handle one kind of request, on one
/// FlowState.
class FlowControl {
 public:
  /// With a journal, it recovers the state that is in it.
  FlowControl(const Config& config, Mailbox& mail, Journal* journal, AttrStore& attrs);

  void handle(const From<wire::Delete>& request);
  void handle(const From<wire::List>& request);
  void handle(const From<wire::GetStatus>& request);
  void handle(const BarrierAck& ack);

  /// Retries the requests that wait. Call whenever the mailbox has run empty.
  void wake_waiters();
  /// Writes the journal. Call before any answer leaves the server.
  void commit();

  /// For the router.
  FlowState& state() { return flow_; }
  std::int64_t metadata_bytes() const { return flow_.metadata_bytes(); }
  void check_invariants() { flow_.check_invariants(); }

  /// For a backup: the journal's entries, and which blocks go with them.
  std::pair<std::vector<Journal::Entry>, BackupCut> snapshot();

 private:
  struct StatusRequest {
    ClientId client;
    wire::GetStatus request;
    NodeId acks_left = 0;
  };

  wire::Status status(const ClientId& client, const wire::GetStatus& request);

  FlowState flow_;
  ByRequest<StatusRequest> status_requests_;
  std::vector<RequestKey> acknowledged_;  ///< Status requests whose barrier is complete.

 public:
  FileControl files{flow_};
  TransactionControl transactions{flow_};
  TaskControl tasks{flow_, files, transactions};
  PutControl puts{flow_, transactions};
  ReadControl reads{flow_, files};
  FlowRecovery recovery;
};

}  // namespace hetstage::server
