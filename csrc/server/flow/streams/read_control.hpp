#pragma once

#include "server/flow/files/file_control.hpp"

namespace hetstage::server {

/// Flow control for reads: holds gets, `steps`, `arrivals` and `info` until they can be answered or
/// never will be, and tracks what readers release.
class ReadControl {
 public:
  ReadControl(FlowState& flow, FileControl& files) : flow_(flow), files_(files) {}

  void handle(const LocateGet& request);
  void handle(const QueryBlocked& notice);
  void handle(const RegionCovered& notice);
  void handle(const GetDone& notice);
  void handle(const From<wire::NextStep>& request);
  void handle(const From<wire::NextArrivals>& request);
  void handle(const From<wire::LatestStep>& request);
  void handle(const From<wire::Describe>& request);
  void handle(const From<wire::Release>& request);
  void handle(const From<wire::PinStep>& request);
  void handle(const From<wire::ExpireRequest>& request);
  void handle(const ClientLeft& notice);
  void handle(const Alarm& alarm);
  void handle(const RequestCancelled& notice) { close(notice.key); }

  /// Retries the blocked reads that recent events may have unblocked.
  void wake_readers();

 private:
  using RequestPtr = std::shared_ptr<OpenRead::Request>;

  OpenRead& open(RequestKey key, const ClientId& client, const Task& task, Variable& variable,
                 wire::WaitMode wait_mode);
  template <class Body>
  RequestPtr store_request(const Body& body);
  RequestPtr shared_request(const wire::NextStep& next, std::vector<Variable*> streams);

  /// Each returns whether the read is over, and throws Error if it fails.
  bool try_answer(RequestKey key, OpenRead& read, const wire::Get& get);
  void fetch_snapshot(RequestKey key, OpenRead& read, const wire::Get& get);
  bool try_answer(RequestKey key, OpenRead& read, const wire::NextStep& next);
  bool try_answer(RequestKey key, OpenRead& read, const wire::NextArrivals& next);
  bool try_answer(RequestKey key, OpenRead& read, const wire::Describe& describe);
  void try_answer(RequestKey key, OpenRead& read);
  void close(RequestKey key);
  /// Appends the reads of variable `watched` (0: of several) that puts of these steps may unblock.
  void add_due(std::uint64_t watched, StepRange touched, std::vector<RequestKey>& due);
  Variable& named(RequestKey key, const ClientId& client, const std::string& name);
  void unpin(decltype(FlowState::client_pins)::iterator pin);

  FlowState& flow_;
  FileControl& files_;
  // Reused, because with thousands of open reads allocation would be most of their cost.
  std::vector<RequestPtr> spare_;
  RequestPtr last_steps_;
  std::uint64_t last_coverage_query_ = 0;
};

}  // namespace hetstage::server
