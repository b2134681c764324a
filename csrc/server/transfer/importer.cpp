#include "server/transfer/importer.hpp"

namespace hetstage::server {

void Importer::prefetch(const Access& access, const Fragment& fragment, const Arrangement& wanted,
                        std::int64_t element_bytes) try {
  std::vector<BlockPart> unused;
  find_or_fetch(access, fragment, wanted, element_bytes, true, unused);
} catch (const Error&) {
  // The system has refused the memory. A get of these elements will report that.
}

void Importer::find_or_fetch(const Access& access, const Fragment& fragment,
                             const Arrangement& wanted, std::int64_t element_bytes,
                             bool is_prefetch, std::vector<BlockPart>& parts) {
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
      mirrors.push_back(
          {fetch(access, block, hyperslab_of(bounds), {bounds, as, element_bytes}, is_prefetch)});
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
      same = mirrors.insert(same, {fetch(access, block, *part, layout, is_prefetch), part});
    }
    add(same->replica, side_by_side);
  }
}

ReplicaPtr Importer::fetch(const Access& access, const BlockRef& block, const Hyperslab& part,
                           BoxLayout layout, bool is_prefetch) {
  const auto replica = std::make_shared<Replica>();
  replica->space = store_.take_for_transit(layout.size_bytes);
  replica->layout = std::move(layout);
  store_.track(replica);
  const auto serial = ++last_serial_;
  fetches_[serial] = {replica, is_prefetch};
  context_.memory.pending_prefetches += is_prefetch;
  const Fetch request{context_.mail.group.self,    serial,     access, block.id, part,
                      replica->layout.arrangement, is_prefetch};
  // Memory first: once the bytes are on their way, they must be received.
  const SpacePtr space = replica->space;
  context_.back(space, [this, request, space, home = block.home](const Workers::Outcome& error) {
    if (error.empty()) return context_.mail.send(home, request);
    abandon_fetch(request.serial, {{ErrorCode::full, MemoryBudget::refusal(*space, error)}});
  });
  return replica;
}

void Importer::handle(FetchReply& notice) {
  if (!notice.bulk) return abandon_fetch(notice.serial, notice.failure);
  transfer_.receive(
      *notice.bulk, fetches_.at(notice.serial).replica->space,
      [this, serial = notice.serial] { end_fetch(serial)->state = DerivedData::State::ready; });
}

ReplicaPtr Importer::end_fetch(std::uint64_t serial) {
  const auto entry = fetches_.extract(serial);
  context_.memory.pending_prefetches -= entry.mapped().is_prefetch;
  return entry.mapped().replica;
}

void Importer::abandon_fetch(std::uint64_t serial, const std::optional<wire::Failure>& failure) {
  const bool is_prefetch = fetches_.at(serial).is_prefetch;
  const ReplicaPtr replica = end_fetch(serial);
  if (!is_prefetch) replica->failure = failure;
  replica->drop();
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

}  // namespace hetstage::server
