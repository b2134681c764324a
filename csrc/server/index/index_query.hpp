#pragma once

#include <map>
#include <set>

#include "server/core/mailbox.hpp"
#include "server/index/cells.hpp"

namespace hetstage::server {

/// Sends this server's queries to the owners of the cells that they touch, and merges the replies.
class IndexQuery {
 public:
  explicit IndexQuery(Mailbox& mail) : mail_(mail), cells_(mail.group) {}

  void handle(Query& query);
  void handle(ListBlocks& request);
  void handle(const ProbeBlocked& notice);
  void handle(ProbeReply& reply);
  void handle(const FailQuery& message);
  void handle(const Cancel& cancel);

 private:
  struct Search {
    Query query;
    std::optional<wire::Description> description;  ///< If it is for ListBlocks.
    std::uint64_t round = 0;
    std::set<NodeId> awaited;
    bool several_cells = false;
    bool stalled = false;
    std::vector<BlockRef> blocks;  ///< Sorted by id.
    std::optional<wire::Failure> give_up;
  };

  void begin_round(Search& search);
  void end_round(Search& search);
  void cancel_probes(const Search& search, const std::optional<wire::Failure>& failure);

  Mailbox& mail_;
  Cells cells_;
  ByRequest<Search> searches_;
  std::uint64_t last_round_ = 0;
};

}  // namespace hetstage::server
