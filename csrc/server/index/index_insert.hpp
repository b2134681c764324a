#pragma once

#include <map>

#include "server/core/mailbox.hpp"
#include "server/index/cells.hpp"

namespace hetstage::server {

/// Enters this server's new blocks in every cell that they touch, and then tells flow control.
class IndexInsert {
 public:
  explicit IndexInsert(Mailbox& mail) : mail_(mail), cells_(mail.group) {}

  void enter(const PutAdmitted& admitted, const wire::StepHeader& header, const BlockRef& block,
             std::string attrs);
  void handle(const BlockInserted& receipt);

 private:
  struct PendingInsert {
    PutIndexed result;
    std::size_t cells_left = 0;
  };

  Mailbox& mail_;
  Cells cells_;
  ByRequest<PendingInsert> inserts_;
};

}  // namespace hetstage::server
