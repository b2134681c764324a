#pragma once

#include "server/flow/files.hpp"

namespace hetstage::server {

/// Holds gets, `steps` and `info` until they can be answered or never will be, and follows what
/// readers release.
class Reads {
 public:
  Reads(Ledger& ledger, Files& files) : ledger_(ledger), files_(files) {}

  void handle(const Locate& request);
  void handle(const Parked& notice);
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

  /// Looks at every waiting read again.
  void revisit();

 private:
  /// Each returns whether the read is over, and throws Error if it fails.
  bool pursue(Ticket ticket, OpenRead& read, const wire::Get& get);
  bool pursue(Ticket ticket, OpenRead& read, const wire::Next& next);
  bool pursue(Ticket ticket, OpenRead& read, const wire::Describe& describe);
  void pursue(Ticket ticket);
  void close(Ticket ticket);
  Variable& named(const Who& who, const std::string& name);
  void unkeep(decltype(Ledger::keeps)::iterator keep);

  Ledger& ledger_;
  Files& files_;
};

}  // namespace hetstage::server
