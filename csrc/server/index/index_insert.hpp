#pragma once

#include <map>

#include "server/index/cells.hpp"
#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Enters this server's new blocks in every cell that they touch, and then tells flow control.
class Registrar {
 public:
  explicit Registrar(Mailbox& mail) : mail_(mail), cells_(mail.group) {}

  void enter(const Admitted& admitted, const wire::StepHeader& header, const BlockRef& block,
             std::string attrs);
  void handle(const Recorded& receipt);

 private:
  struct Entering {
    Indexed result;
    std::size_t cells_left = 0;
  };

  Mailbox& mail_;
  Cells cells_;
  ByTicket<Entering> entering_;
};

}  // namespace hetstage::server
