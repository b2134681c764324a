#pragma once

#include <map>
#include <set>

#include "server/index/cells.hpp"
#include "server/core/mailbox.hpp"

namespace hetstage::server {

/// Puts this server's clients' queries to the cells that they touch, and joins the answers.
class Seeker {
 public:
  explicit Seeker(Mailbox& mail) : mail_(mail), cells_(mail.group) {}

  void handle(Query& query);
  void handle(ListBlocks& request);
  void handle(const Stalled& notice);
  void handle(const Sighting& sighting);
  void handle(const GiveUp& order);
  void handle(const Cancel& cancel);

 private:
  struct Search {
    Query query;
    std::optional<wire::Description> description;  ///< If it is for ListBlocks.
    std::uint64_t round = 0;
    std::set<NodeId> awaited;
    bool several_cells = false;
    bool stalled = false;
    std::map<BlockId, BlockRef> blocks;
    std::optional<wire::Failure> give_up;
  };

  void begin_round(Search& search);
  void end_round(Search& search);
  void call_off(const Search& search, const std::optional<wire::Failure>& failure);

  Mailbox& mail_;
  Cells cells_;
  ByTicket<Search> searches_;
  std::uint64_t last_round_ = 0;
};

}  // namespace hetstage::server
