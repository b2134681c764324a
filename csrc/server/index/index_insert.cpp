#include "server/index/index_insert.hpp"

namespace hetstage::server {

void IndexInsert::enter(const PutAdmitted& admitted, const wire::StepHeader& header,
                        const BlockRef& block, std::string attrs) {
  const RequestKey key = admitted.key;
  const auto cells = cells_.meeting(header, block.box);
  PutIndexed result{key, 0, std::move(attrs)};
  if (cells.empty()) return mail_.to_flow(std::move(result));
  inserts_[key] = {std::move(result), cells.size()};
  for (const auto& [owner, box] : cells) {
    mail_.send(owner, InsertBlock{key, admitted.step_id, block, intersection(block.box, box),
                                  admitted.writer, admitted.rank});
  }
}

void IndexInsert::handle(const BlockInserted& receipt) {
  const auto found = inserts_.find(receipt.key);
  if (found == inserts_.end()) return;  // Of a block that has been recovered.
  auto& [result, cells_left] = found->second;
  result.new_elements += receipt.new_elements;
  if (--cells_left > 0) return;
  mail_.to_flow(std::move(result));
  inserts_.erase(found);
}

}  // namespace hetstage::server
