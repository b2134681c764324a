#include "server/transfer/importer.hpp"

namespace hetstage::server {

void Importer::obtain(const Demand& demand, const Fragment& fragment, const Arrangement& wanted,
                      std::int64_t element_bytes, std::vector<Part>& parts) {
  const auto& [block, lattice] = fragment;
  auto& mirrors = steps_[demand.step_id][block.id];
  std::erase_if(mirrors, [](const Mirror& mirror) { return mirror.replica->dropped(); });
  const auto add = [&](const ReplicaPtr& replica, const Lattice& part) {
    parts.push_back({part, nullptr, replica, replica->space});
  };
  // The sender has to pack the elements anyway, so it converts them for nothing. Not under `rad`.
  const Arrangement as{demand.policy == Policy::rad ? block.order : wanted.order, wanted.fields};

  std::vector<Box> missing{lattice.bounds()};
  for (const auto& [replica, packed] : mirrors) {
    if (packed || !replica->image.has(wanted)) continue;
    std::vector<Box> rest;
    for (const Box& box : missing) {
      if (const auto part = lattice.within(intersection(box, replica->image.box)))
        add(replica, *part);
      std::ranges::copy(subtract(box, replica->image.box), std::back_inserter(rest));
    }
    missing = std::move(rest);
  }
  for (const Box& box : missing) {
    auto part = lattice.within(box);
    if (!part) continue;
    if (part->dense()) {
      const Box bounds = part->bounds();
      mirrors.push_back({fetch(demand, block, lattice_of(bounds), {bounds, as, element_bytes})});
      add(mirrors.back().replica, *part);
      continue;
    }
    Lattice side_by_side = lattice_of(Box::whole(part->count));
    side_by_side.at = std::exchange(part->at, side_by_side.at);
    auto same = std::ranges::find_if(mirrors, [&](const Mirror& mirror) {
      return mirror.packed == part && mirror.replica->image.has(wanted);
    });
    if (same == mirrors.end()) {
      const Image image(Box::whole(part->count), as, element_bytes);
      same = mirrors.insert(same, {fetch(demand, block, *part, image), part});
    }
    add(same->replica, side_by_side);
  }
}

ReplicaPtr Importer::fetch(const Demand& demand, const BlockRef& block, const Lattice& part,
                           Image image) {
  const auto replica = std::make_shared<Replica>();
  replica->space = shelf_.take_for_transit(image.size_bytes);
  replica->image = std::move(image);
  shelf_.track(replica);
  const auto serial = ++last_serial_;
  expected_[serial] = {replica, replica->space};
  context_.mail.send(block.home, Fetch{context_.mail.group.self, serial, demand, block.id, part,
                                       replica->image.arrangement});
  context_.back(replica->space, [this, serial](const Workers::Outcome& error) {
    if (!expected_.contains(serial)) return;
    expected_[serial].backed = error;
    receive_when_ready(serial);
  });
  return replica;
}

void Importer::handle(Shipped& notice) {
  Expected& expected = expected_.at(notice.serial);
  if (notice.consignment) {
    expected.consignment = std::move(notice.consignment);
    return receive_when_ready(notice.serial);
  }
  expected.replica->failure = notice.failure;
  expected.replica->drop();
  expected_.erase(notice.serial);
}

void Importer::handle(const Stale& notice) {
  const auto step = steps_.find(notice.step_id);
  if (step == steps_.end()) return;
  auto& mirrors = step->second[notice.block];
  std::erase_if(mirrors, [&](const Mirror& mirror) {
    return notice.box.intersects(mirror.packed ? mirror.packed->bounds()
                                               : mirror.replica->image.box);
  });
  if (mirrors.empty()) step->second.erase(notice.block);
}

void Importer::receive_when_ready(std::uint64_t serial) {
  const auto& [replica, space, backed, consignment] = expected_.at(serial);
  if (!backed || !consignment) return;
  // The bytes are on their way, and there is nowhere to put them.
  if (!backed->empty()) throw std::runtime_error(Memory::refusal(*space, *backed));
  freight_.receive(*consignment, space,
                   [replica = replica] { replica->state = Derived::State::ready; });
  expected_.erase(serial);
}

}  // namespace hetstage::server
