#include "server/transfer/exporter.hpp"

namespace hetstage::server {
namespace {

/// Whether the part already lies in memory as the one array of `layout` does.
bool is_packed(const BlockPart& part, const DenseArray& from, const BoxLayout& layout) {
  const Dims strides = from.strides_of(part.hyperslab);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (part.hyperslab.count[axis] > 1 && strides[axis] != layout.arrays[0].strides[axis])
      return false;
  }
  return true;
}

}  // namespace

void Exporter::handle(Fetch& request) {
  const BlockPtr block = store_.find(request.block);
  if (!block) return context_.mail.send(request.importer, FetchReply{request.serial});
  if (std::ranges::count(block->importers, request.importer) == 0) {
    block->importers.push_front(request.importer);
  }
  const Hyperslab hyperslab = request.part;
  Export one{std::move(request), {hyperslab, block}};
  if (!advance(one)) waiting_.push_back(std::move(one));
}

bool Exporter::advance(Export& one) {
  const NodeId importer = one.fetch.importer;
  const auto serial = one.fetch.serial;
  try {
    if (!writer_.ensure_readable(one.part)) return false;
    if (!std::exchange(one.assigned, true)) {
      layouts_.assign(one.fetch.access, one.part, one.fetch.arrangement);
    }
    if (one.part.replica && one.part.replica->pending()) return false;
    pack_and_send(std::move(one));
  } catch (const Error& error) {
    context_.mail.send(importer, FetchReply{serial, {}, {{error.code(), error.what()}}});
  }
  return true;
}

void Exporter::pack_and_send(Export one) {
  BlockPart& part = one.part;
  part.choose();
  context_.memory.stats().replica_hits += bool(part.replica);
  const auto element_bytes = part.block->type.size_bytes;
  const BoxLayout layout(Box::whole(part.hyperslab.count), one.fetch.arrangement, element_bytes);
  const BoxLayout& from = part.layout();
  if (layout.arrays.size() == 1 && from.split() == layout.split()) {
    const DenseArray& array =
        from.split() ? from.array(layout.arrangement.fields[0]) : from.arrays[0];
    if (is_packed(part, array, layout)) {
      return send(one.fetch, part.space, array.offset_of(part.hyperslab), layout.size_bytes);
    }
  }
  const SpacePtr packed = store_.take_for_transit(layout.size_bytes);
  const auto pack = [this, part, layout, packed, element_bytes] {
    packed->back();
    copy_part(context_.config.kernels, part, element_bytes, packed->extent.data(), layout,
              hyperslab_of(layout.box));
  };
  const auto done = [this, fetch = one.fetch, packed](const Workers::Outcome& error) {
    if (error.empty()) return send(fetch, packed, 0, packed->size_bytes());
    const wire::Failure failure{ErrorCode::full, MemoryBudget::refusal(*packed, error)};
    context_.mail.send(fetch.importer, FetchReply{fetch.serial, {}, failure});
  };
  if (layout.size_bytes <= BulkTransfer::max_inline_bytes && part.space->use != Use::spill) {
    context_.back(packed, [pack, done](const Workers::Outcome& error) {
      if (error.empty()) pack();
      done(error);
    });
  } else {
    context_.workers.submit(WorkKind::convert, pack, done);
  }
}

void Exporter::send(const Fetch& fetch, SpacePtr space, std::int64_t offset, std::int64_t bytes) {
  context_.mail.send(
      fetch.importer,
      FetchReply{fetch.serial, transfer_.send(fetch.importer, std::move(space), offset, bytes)});
}

}  // namespace hetstage::server
