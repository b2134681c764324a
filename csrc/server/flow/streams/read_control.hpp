#pragma once

#include "server/flow/files/file_control.hpp"

namespace hetstage::server {

/// Holds gets, `steps` and `info` until they can be answered or never will be, and follows what
/// readers release.
class Reads {
 public:
  Reads(Ledger& ledger, Files& files) : ledger_(ledger), files_(files) {}

  void handle(const Locate& request);
  void handle(const Parked& notice);
  void handle(const Covered& notice);
  void handle(const Delivered& notice);
  void handle(const From<wire::Next>& request);
  void handle(const From<wire::Latest>& request);
  void handle(const From<wire::Describe>& request);
  void handle(const From<wire::Release>& request);
  void handle(const From<wire::Keep>& request);
  void handle(const From<wire::Expire>& request);
  void handle(const Left& notice);
  void handle(const Alarm& alarm);
  void handle(const Withdraw& notice) { close(notice.ticket); }

  /// Looks again at the reads for which the ledger has news.
  void revisit();

 private:
  using RequestPtr = std::shared_ptr<OpenRead::Request>;

  OpenRead& open(Ticket ticket, const Who& who, const Task& task, Variable& variable,
                 wire::Patience patience);
  template <class Body>
  RequestPtr keep(const Body& body);
  RequestPtr share(const wire::Next& next, std::vector<Variable*> streams);

  /// Each returns whether the read is over, and throws Error if it fails.
  bool pursue(Ticket ticket, OpenRead& read, const wire::Get& get);
  void fetch_snapshot(Ticket ticket, OpenRead& read, const wire::Get& get);
  bool pursue(Ticket ticket, OpenRead& read, const wire::Next& next);
  bool pursue(Ticket ticket, OpenRead& read, const wire::Describe& describe);
  void pursue(Ticket ticket, OpenRead& read);
  void close(Ticket ticket);
  /// The reads that watch this variable, or several, and that puts of these steps may concern.
  void add_due(std::uint64_t watched, StepRange touched, std::vector<Ticket>& due);
  Variable& named(Ticket ticket, const Who& who, const std::string& name);
  void unkeep(decltype(Ledger::keeps)::iterator keep);

  Ledger& ledger_;
  Files& files_;
  // With thousands open, what each allocated for itself would be most of their cost.
  std::vector<RequestPtr> spare_;
  RequestPtr last_steps_;
  std::uint64_t last_inquiry_ = 0;
};

}  // namespace hetstage::server
