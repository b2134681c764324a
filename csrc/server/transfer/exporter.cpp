#include "server/transfer/exporter.hpp"

namespace hetstage::server {
namespace {

/// Whether the part already lies in memory as the one array of `image` does.
bool is_packed(const Part& part, const Slab& from, const Image& image) {
  const Dims strides = from.strides_of(part.lattice);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (part.lattice.count[axis] > 1 && strides[axis] != image.slabs[0].strides[axis]) return false;
  }
  return true;
}

}  // namespace

void Exporter::handle(Fetch& request) {
  const BlockPtr block = shelf_.find(request.block);
  if (!block) return context_.mail.send(request.importer, Shipped{request.serial});
  if (std::ranges::count(block->importers, request.importer) == 0) {
    block->importers.push_front(request.importer);
  }
  const Lattice lattice = request.part;
  Export one{std::move(request), {lattice, block}};
  if (!advance(one)) waiting_.push_back(std::move(one));
}

bool Exporter::advance(Export& one) {
  const NodeId importer = one.fetch.importer;
  const auto serial = one.fetch.serial;
  try {
    if (!intake_.summon(one.part)) return false;
    if (!std::exchange(one.assigned, true)) {
      reorganizer_.assign(one.fetch.demand, one.part, one.fetch.arrangement);
    }
    if (one.part.replica && one.part.replica->pending()) return false;
    ship(std::move(one));
  } catch (const Error& error) {
    context_.mail.send(importer, Shipped{serial, {}, {{error.code(), error.what()}}});
  }
  return true;
}

void Exporter::ship(Export one) {
  Part& part = one.part;
  part.choose();
  context_.memory.stats().replica_hits += bool(part.replica);
  const auto element_bytes = part.block->type.size_bytes;
  const Image image(Box::whole(part.lattice.count), one.fetch.arrangement, element_bytes);
  const Image& from = part.image();
  if (image.slabs.size() == 1 && from.split() == image.split()) {
    const Slab& slab = from.split() ? from.slab(image.arrangement.fields[0]) : from.slabs[0];
    if (is_packed(part, slab, image)) {
      return send(one.fetch, part.space, slab.offset_of(part.lattice), image.size_bytes);
    }
  }
  const SpacePtr packed = shelf_.take_for_transit(image.size_bytes);
  const auto pack = [this, part, image, packed, element_bytes] {
    packed->back();
    copy_part(context_.config.kernels, part, element_bytes, packed->extent.data(), image,
              lattice_of(image.box));
  };
  const auto done = [this, fetch = one.fetch, packed](const Workers::Outcome& error) {
    if (error.empty()) return send(fetch, packed, 0, packed->size_bytes());
    const wire::Failure failure{ErrorCode::full, Memory::refusal(*packed, error)};
    context_.mail.send(fetch.importer, Shipped{fetch.serial, {}, failure});
  };
  if (image.size_bytes <= Freight::max_inline_bytes && part.space->use != Use::spill) {
    context_.back(packed, [pack, done](const Workers::Outcome& error) {
      if (error.empty()) pack();
      done(error);
    });
  } else {
    context_.workers.submit(Lane::convert, pack, done);
  }
}

void Exporter::send(const Fetch& fetch, SpacePtr space, std::int64_t offset, std::int64_t bytes) {
  context_.mail.send(
      fetch.importer,
      Shipped{fetch.serial, freight_.send(fetch.importer, std::move(space), offset, bytes)});
}

}  // namespace hetstage::server
