#include "server/transfer/importer.hpp"

namespace hetstage::server {

void Importer::obtain(const Access& access, const Fragment& fragment, const Arrangement& wanted,
                      std::int64_t element_bytes, std::vector<BlockPart>& parts) {
  const auto& [block, hyperslab] = fragment;
  auto& mirrors = steps_[access.step_id][block.id];
  std::erase_if(mirrors, [](const Mirror& mirror) { return mirror.replica->dropped(); });
  const auto add = [&](const ReplicaPtr& replica, const Hyperslab& part) {
    parts.push_back({part, nullptr, replica, replica->space});
  };
  // The sender has to pack the elements anyway, so it converts them for free, except under `rad`.
  const Arrangement as{access.policy == Policy::rad ? block.order : wanted.order, wanted.fields};

  std::vector<Box> missing{hyperslab.bounds()};
  for (const auto& [replica, packed] : mirrors) {
    if (packed || !replica->layout.has(wanted)) continue;
    std::vector<Box> rest;
    for (const Box& box : missing) {
      if (const auto part = hyperslab.within(intersection(box, replica->layout.box)))
        add(replica, *part);
      std::ranges::copy(subtract(box, replica->layout.box), std::back_inserter(rest));
    }
    missing = std::move(rest);
  }
  for (const Box& box : missing) {
    auto part = hyperslab.within(box);
    if (!part) continue;
    if (part->dense()) {
      const Box bounds = part->bounds();
      mirrors.push_back({fetch(access, block, hyperslab_of(bounds), {bounds, as, element_bytes})});
      add(mirrors.back().replica, *part);
      continue;
    }
    Hyperslab side_by_side = hyperslab_of(Box::whole(part->count));
    side_by_side.at = std::exchange(part->at, side_by_side.at);
    auto same = std::ranges::find_if(mirrors, [&](const Mirror& mirror) {
      return mirror.packed == part && mirror.replica->layout.has(wanted);
    });
    if (same == mirrors.end()) {
      const BoxLayout layout(Box::whole(part->count), as, element_bytes);
      same = mirrors.insert(same, {fetch(access, block, *part, layout), part});
    }
    add(same->replica, side_by_side);
  }
}

ReplicaPtr Importer::fetch(const Access& access, const BlockRef& block, const Hyperslab& part,
                           BoxLayout layout) {
  const auto replica = std::make_shared<Replica>();
  replica->space = store_.take_for_transit(layout.size_bytes);
  replica->layout = std::move(layout);
  store_.track(replica);
  const auto serial = ++last_serial_;
  fetches_[serial] = {replica, replica->space};
  context_.mail.send(block.home, Fetch{context_.mail.group.self, serial, access, block.id, part,
                                       replica->layout.arrangement});
  context_.back(replica->space, [this, serial](const Workers::Outcome& error) {
    if (!fetches_.contains(serial)) return;
    fetches_[serial].backed = error;
    receive_when_ready(serial);
  });
  return replica;
}

void Importer::handle(FetchReply& notice) {
  PendingFetch& expected = fetches_.at(notice.serial);
  if (notice.bulk) {
    expected.bulk = std::move(notice.bulk);
    return receive_when_ready(notice.serial);
  }
  expected.replica->failure = notice.failure;
  expected.replica->drop();
  fetches_.erase(notice.serial);
}

void Importer::handle(const InvalidateCopies& notice) {
  const auto step = steps_.find(notice.step_id);
  if (step == steps_.end()) return;
  auto& mirrors = step->second[notice.block];
  std::erase_if(mirrors, [&](const Mirror& mirror) {
    return notice.box.intersects(mirror.packed ? mirror.packed->bounds()
                                               : mirror.replica->layout.box);
  });
  if (mirrors.empty()) step->second.erase(notice.block);
}

void Importer::receive_when_ready(std::uint64_t serial) {
  const auto& [replica, space, backed, bulk] = fetches_.at(serial);
  if (!backed || !bulk) return;
  // The bytes are on their way, and there is nowhere to put them.
  if (!backed->empty()) throw std::runtime_error(MemoryBudget::refusal(*space, *backed));
  transfer_.receive(*bulk, space,
                    [replica = replica] { replica->state = DerivedData::State::ready; });
  fetches_.erase(serial);
}

}  // namespace hetstage::server
