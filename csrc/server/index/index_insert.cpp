#include "server/index/index_insert.hpp"

namespace hetstage::server {

void Registrar::enter(const Admitted& admitted, const wire::StepHeader& header,
                      const BlockRef& block, std::string attrs) {
  const Ticket ticket = admitted.ticket;
  const auto cells = cells_.meeting(header, block.box);
  Indexed result{ticket, 0, std::move(attrs)};
  if (cells.empty()) return mail_.to_flow(std::move(result));
  entering_[ticket] = {std::move(result), cells.size()};
  for (const auto& [owner, box] : cells) {
    mail_.send(owner, CommitRecord{ticket, admitted.step_id, block, intersection(block.box, box),
                                   admitted.writer});
  }
}

void Registrar::handle(const Recorded& receipt) {
  const auto found = entering_.find(receipt.ticket);
  if (found == entering_.end()) return;  // Of a block that has been recovered.
  auto& [result, cells_left] = found->second;
  result.fresh += receipt.fresh;
  if (--cells_left > 0) return;
  mail_.to_flow(std::move(result));
  entering_.erase(found);
}

}  // namespace hetstage::server
