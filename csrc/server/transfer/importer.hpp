#pragma once

#include "server/transfer/bulk_transfer.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Brings elements of other servers' blocks here, each once however many readers want it, and keeps
/// these *mirrors* until they are overwritten or freed, or their memory is needed.
class Importer {
 public:
  Importer(const Context& context, Shelf& shelf, Freight& freight)
      : context_(context), shelf_(shelf), freight_(freight) {}

  /// Appends the parts that make up the fragment. Their replicas may be pending; one that is then
  /// dropped with no failure was of a block that is gone.
  void obtain(const Demand& demand, const Fragment& fragment, const Arrangement& wanted,
              std::int64_t element_bytes, std::vector<Part>& parts);

  void handle(Shipped& notice);
  void handle(const Stale& notice);
  void handle(const FreeStep& order) { steps_.erase(order.step_id); }

 private:
  struct Mirror {
    ReplicaPtr replica;
    /// If it holds scattered elements, these, side by side. Otherwise its box is the array's.
    std::optional<Lattice> packed;
  };
  struct Expected {
    ReplicaPtr replica;
    SpacePtr space;
    std::optional<Workers::Outcome> backed;
    std::optional<Consignment> consignment;
  };

  ReplicaPtr fetch(const Demand& demand, const BlockRef& block, const Lattice& part, Image image);
  void receive_when_ready(std::uint64_t serial);

  const Context& context_;
  Shelf& shelf_;
  Freight& freight_;
  std::unordered_map<StepId, std::map<BlockId, std::vector<Mirror>>> steps_;
  std::map<std::uint64_t, Expected> expected_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace hetstage::server
