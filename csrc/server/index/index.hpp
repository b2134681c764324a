#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "geometry/box_overlay.hpp"
#include "server/core/interner.hpp"
#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Knows which block shows at each position of this server's cell of each step, and holds probes
/// until it can answer them.
class Index {
 public:
  explicit Index(Mailbox& mail) : mail_(mail) {}

  void handle(const CommitRecord& record);
  void handle(const Probe& probe);
  void handle(const Unprobe& order);
  void handle(const Discard& order);
  void handle(const FreeStep& order);

  std::int64_t metadata_bytes() const { return entry_bytes_ + outlines_.heap_bytes(); }
  void check_invariants() const;

 private:
  struct Outline {
    Box box;
    Dims order;

    std::int64_t heap_bytes() const { return 3 * server::heap_bytes(order); }
  };
  struct Listed {
    Interner<Outline>::Handle outline;
    std::int64_t visible = 0;  ///< Elements in this cell that no later block hides.
    NodeId home = 0;
    std::uint32_t writer = 0;

    BlockRef ref(BlockId id) const { return {id, home, outline->box, outline->order}; }
  };
  struct Entry {
    Mosaic mosaic;
    std::map<BlockId, Listed> blocks;

    /// None until it has a block.
    std::int64_t heap_bytes() const;
  };
  struct Waiting {
    Probe probe;
    std::int64_t missing = 0;  ///< Elements.
  };

  using Parking = std::pair<StepId, Ticket>;

  std::vector<Ticket> parked(StepId step_id) const;
  const Mosaic& mosaic_of(StepId step_id) const;
  void hide(Entry& entry, BlockId block, const Box& box);
  void answer(const Entry& entry, const Probe& probe);
  void unpark(Ticket ticket);

  Mailbox& mail_;
  Interner<Outline> outlines_;
  std::int64_t entry_bytes_ = 0;
  std::unordered_map<StepId, Entry> steps_;
  ByTicket<Waiting> waiting_;
  std::set<Parking, std::less<>, Recycling<Parking>> parked_;  ///< The same, by their steps.
};

}  // namespace hetstage::server
