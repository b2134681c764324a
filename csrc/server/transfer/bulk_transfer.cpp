#include "server/transfer/bulk_transfer.hpp"

#include <cstring>

namespace hetstage::server {

BulkHandle BulkTransfer::send(NodeId peer, SpacePtr space, std::vector<Chunk> chunks) {
  std::int64_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.range.bytes;
  context_.memory.stats().network_bytes += bytes;
  const pool::Segment& segment = *space->extent.segment;
  BulkHandle bulk{context_.mail.group.self};
  if (bytes <= context_.config.max_inline_transfer_bytes) {
    std::string& data = bulk.data.emplace();
    for (const Chunk& chunk : chunks) {
      data.resize(chunk.range.offset + chunk.range.bytes);
      chunk.pack(segment.data(), reinterpret_cast<std::byte*>(&data[chunk.range.offset]));
    }
    return bulk;
  }
  bulk.tag = ++last_id_;
  for (const Chunk& chunk : chunks) bulk.chunks.push_back(chunk.range);
  moving_[last_id_] = {std::move(space)};
  context_.mail.runtime.transfer({last_id_, peer, bulk.tag, true, segment.id(), std::move(chunks)});
  return bulk;
}

void BulkTransfer::receive(const BulkHandle& bulk, SpacePtr space, std::function<void()> done) {
  if (bulk.data) {
    std::memcpy(space->extent.data(), bulk.data->data(), bulk.data->size());
    return done();
  }
  moving_[++last_id_] = {space, std::move(done)};
  context_.mail.runtime.transfer({last_id_, bulk.sender, bulk.tag, false,
                                  space->extent.segment->id(),
                                  chunks_to_receive(*space, bulk.chunks)});
}

void BulkTransfer::transferred(std::uint64_t id) {
  const auto entry = moving_.extract(id);
  if (entry.mapped().done) entry.mapped().done();
}

}  // namespace hetstage::server
