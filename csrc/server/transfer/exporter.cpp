#include "server/transfer/exporter.hpp"

namespace hetstage::server {

void Exporter::handle(Fetch& request) {
  const BlockPtr block = store_.find(request.block);
  // A guess is not worth reading the disk for.
  if (!block || (request.is_prefetch && block->space && block->space->on_disk())) {
    return context_.mail.send(request.importer, FetchReply{request.serial});
  }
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
    send(one);
  } catch (const Error& error) {
    context_.mail.send(importer, FetchReply{serial, {}, {{error.code(), error.what()}}});
  }
  return true;
}

void Exporter::send(Export& one) {
  auto& [fetch, part, assigned] = one;
  part.choose();
  context_.memory.stats().replica_hits += bool(part.replica);
  const BoxLayout layout(Box::whole(part.hyperslab.count), fetch.arrangement,
                         part.block->type.size_bytes);
  BulkHandle bulk =
      transfer_.send(fetch.importer, part.space, chunks_to_send(context_.config, part, layout));
  context_.mail.send(fetch.importer, FetchReply{fetch.serial, std::move(bulk)});
}

}  // namespace hetstage::server
