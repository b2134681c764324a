#include "server/transfer/announcer.hpp"

namespace hetstage::server {

void Announcer::on_arrival(const Block& block, const std::string& variable,
                           const PutAdmitted& admitted) {
  const auto importers = fetched_.find(variable);
  if (importers == fetched_.end()) return;
  const Box& box = block.layout.box;
  for (const auto& [importer, fetched] : importers->second) {
    if (fetched.ndim() != box.ndim() || !fetched.intersects(box)) continue;
    const BlockRef ref{block.id, mail_.group.self, box, block.layout.arrangement.order};
    BlockAnnounced notice{variable, block.step_id, block.type, ref, admitted.uninterested};
    std::ranges::copy(admitted.unpredictable, std::back_inserter(notice.not_for));
    mail_.send(importer, std::move(notice));
    told_[block.step_id].insert(importer);
  }
}

void Announcer::handle(const Fetch& request) {
  if (fetched_.size() > max_variables) fetched_.clear();
  const Box bounds = request.part.bounds();
  Box& fetched =
      fetched_[request.access.variable].try_emplace(request.importer, bounds).first->second;
  fetched = fetched.ndim() == bounds.ndim() ? hull(fetched, bounds) : bounds;
}

void Announcer::handle(const StopAnnouncing& notice) {
  const auto importers = fetched_.find(notice.variable);
  if (importers == fetched_.end()) return;
  importers->second.erase(notice.importer);
  if (importers->second.empty()) fetched_.erase(importers);
}

void Announcer::handle(const FreeStep& message) {
  const auto told = told_.extract(message.step_id);
  if (!told) return;
  for (const NodeId importer : told.mapped()) {
    mail_.send(importer, AnnouncedStepFreed{message.step_id});
  }
}

}  // namespace hetstage::server
