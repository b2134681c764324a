#include "server/transfer/bulk_transfer.hpp"

#include <cstring>

namespace hetstage::server {

Consignment Freight::send(NodeId peer, SpacePtr space, std::int64_t offset, std::int64_t bytes) {
  context_.memory.stats().network_bytes += bytes;
  std::byte* data = space->extent.data() + offset;
  Consignment consignment{context_.mail.group.self, bytes};
  if (bytes <= max_inline_bytes) {
    consignment.data.emplace(reinterpret_cast<const char*>(data), bytes);
  } else {
    consignment.tag = ++last_id_;
    moving_[last_id_] = {space};
    context_.mail.host.transfer(
        {last_id_, peer, consignment.tag, true, data, bytes, space->on_disk()});
  }
  return consignment;
}

void Freight::receive(const Consignment& consignment, SpacePtr space, std::function<void()> done) {
  std::byte* data = space->extent.data();
  if (consignment.data) {
    std::memcpy(data, consignment.data->data(), consignment.data->size());
    return done();
  }
  moving_[++last_id_] = {space, std::move(done)};
  context_.mail.host.transfer({last_id_, consignment.sender, consignment.tag, false, data,
                               consignment.bytes, space->on_disk()});
}

void Freight::transferred(std::uint64_t id) {
  const auto entry = moving_.extract(id);
  if (entry.mapped().done) entry.mapped().done();
}

}  // namespace hetstage::server
