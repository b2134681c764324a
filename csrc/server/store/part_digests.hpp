#pragma once

#include "server/store/block.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// Calls `done` with the digest of parts of blocks: at once, or after a worker has taken it.
inline void digest_parts(const StoreContext& context, std::vector<BlockPart> parts,
                         std::function<void(Digest)> done) {
  constexpr std::int64_t max_bytes_in_loop = 64 << 10;
  std::int64_t bytes = 0;
  bool is_on_disk = false;
  for (const BlockPart& part : parts) {
    bytes += part.hyperslab.volume() * part.block->type.size_bytes;
    is_on_disk = is_on_disk || part.space->use == Use::spill;
  }
  const auto sum = std::make_shared<Digest>();
  auto work = [sum, parts = std::move(parts)] {
    for (const BlockPart& part : parts) {
      *sum +=
          digest_elements(part.source(part.layout().arrays[0]), part.hyperslab, part.block->type);
    }
  };
  if (bytes > max_bytes_in_loop || is_on_disk) {
    return context.workers.submit(WorkKind::convert, std::move(work),
                                  [sum, done](const Workers::Outcome&) { done(*sum); });
  }
  work();
  done(*sum);
}

}  // namespace hetstage::server
