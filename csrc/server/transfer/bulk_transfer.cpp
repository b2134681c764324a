#include "server/transfer/bulk_transfer.hpp"

#include <cstring>

namespace hetstage::server {

BulkHandle BulkTransfer::send(NodeId peer, SpacePtr space, std::int64_t offset,
                              std::int64_t bytes) {
  context_.memory.stats().network_bytes += bytes;
  std::byte* data = space->extent.data() + offset;
  BulkHandle bulk{context_.mail.group.self, bytes};
  if (bytes <= max_inline_bytes) {
    bulk.data.emplace(reinterpret_cast<const char*>(data), bytes);
  } else {
    bulk.tag = ++last_id_;
    moving_[last_id_] = {space};
    context_.mail.runtime.transfer({last_id_, peer, bulk.tag, true, data, bytes, space->on_disk()});
  }
  return bulk;
}

void BulkTransfer::receive(const BulkHandle& bulk, SpacePtr space, std::function<void()> done) {
  std::byte* data = space->extent.data();
  if (bulk.data) {
    std::memcpy(data, bulk.data->data(), bulk.data->size());
    return done();
  }
  moving_[++last_id_] = {space, std::move(done)};
  context_.mail.runtime.transfer(
      {last_id_, bulk.sender, bulk.tag, false, data, bulk.bytes, space->on_disk()});
}

void BulkTransfer::transferred(std::uint64_t id) {
  const auto entry = moving_.extract(id);
  if (entry.mapped().done) entry.mapped().done();
}

}  // namespace hetstage::server
