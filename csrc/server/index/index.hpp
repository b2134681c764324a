#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "geometry/mosaic.hpp"
#include "server/mailbox.hpp"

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

  void check_invariants() const;

 private:
  struct Listed {
    BlockRef block;
    std::int64_t visible = 0;  ///< Elements in this cell that no later block hides.
    std::uint32_t writer = 0;
  };
  struct Entry {
    Mosaic mosaic;
    std::map<BlockId, Listed> blocks;
    TicketSet parked;
  };
  struct Waiting {
    Probe probe;
    std::int64_t missing = 0;  ///< Elements.
  };

  void hide(Entry& entry, BlockId block, const Box& box);
  void answer(const Entry& entry, const Probe& probe);
  void unpark(Ticket ticket);

  Mailbox& mail_;
  std::unordered_map<StepId, Entry> steps_;
  ByTicket<Waiting> waiting_;
};

}  // namespace hetstage::server
