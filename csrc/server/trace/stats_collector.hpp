#pragma once

#include <map>

#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Adds every server's statistics to a status, and answers with it.
class StatsCollector {
 public:
  explicit StatsCollector(Mailbox& mail) : mail_(mail) {}

  void handle(CollectStats& report);
  void handle(const StatsReply& reply);

 private:
  struct Collection {
    wire::Status status;
    NodeId servers_left = 0;
  };

  Mailbox& mail_;
  ByRequest<Collection> collections_;
};

}  // namespace hetstage::server
