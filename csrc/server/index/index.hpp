#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "geometry/box_overlay.hpp"
#include "server/core/interner.hpp"
#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Knows which block is visible at each position of this server's cell of each step, and holds
/// probes until their windows are covered.
class Index {
 public:
  explicit Index(Mailbox& mail) : mail_(mail) {}

  void handle(const InsertBlock& record);
  void handle(const Probe& probe);
  void handle(const CancelProbe& message);
  void handle(const DiscardBlocks& message);
  void handle(const FreeStep& message);

  std::int64_t metadata_bytes() const { return entry_bytes_ + geometries_.heap_bytes(); }
  void check_invariants() const;

 private:
  struct Geometry {
    Box box;
    Dims order;

    std::int64_t heap_bytes() const { return 3 * server::heap_bytes(order); }
  };
  struct Listed {
    Interner<Geometry>::Handle geometry;
    std::int64_t visible = 0;  ///< Elements in this cell that no later block hides.
    NodeId home = 0;
    std::uint32_t writer = 0;
    int rank = 0;

    BlockRef ref(BlockId id) const {
      return {id, home, geometry->box, geometry->order, writer, rank};
    }
  };
  struct Entry {
    BoxOverlay overlay;
    std::map<BlockId, Listed> blocks;

    /// 0 until it has a block.
    std::int64_t heap_bytes() const;
  };
  struct Waiting {
    Probe probe;
    std::int64_t missing = 0;  ///< Elements.
  };

  using BlockedProbe = std::pair<StepId, RequestKey>;

  std::vector<RequestKey> blocked_probes(StepId step_id) const;
  const BoxOverlay& overlay_of(StepId step_id) const;
  void hide(Entry& entry, BlockId block, const Box& box);
  void answer(const Entry& entry, const Probe& probe);
  void remove_blocked(RequestKey key);

  Mailbox& mail_;
  Interner<Geometry> geometries_;
  std::int64_t entry_bytes_ = 0;
  std::unordered_map<StepId, Entry> steps_;
  ByRequest<Waiting> waiting_;
  std::set<BlockedProbe, std::less<>, RecyclingAllocator<BlockedProbe>>
      blocked_;  ///< The same, by their steps.
};

}  // namespace hetstage::server
