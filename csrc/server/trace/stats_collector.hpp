#pragma once

#include <map>

#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Completes a status with the figures of every server, and answers with it.
class Pollster {
 public:
  explicit Pollster(Mailbox& mail) : mail_(mail) {}

  void handle(Report& report);
  void handle(const Figures& figures);

 private:
  struct Polling {
    wire::Status status;
    NodeId servers_left = 0;
  };

  Mailbox& mail_;
  ByTicket<Polling> polls_;
};

}  // namespace hetstage::server
