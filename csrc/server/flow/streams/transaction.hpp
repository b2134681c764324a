#pragma once

#include "server/core/memory_charge.hpp"
#include "server/core/messages.hpp"

namespace hetstage::server {

/// The puts of one rank's `stage.step`. Their stores keep them out of the index until it commits.
struct Transaction {
  /// Its task, its rank and its id.
  using Key = std::tuple<std::string, int, wire::TransactionId>;

  /// The journal's record, apart from the puts.
  struct State {
    std::string task;
    int rank = 0;
    wire::TransactionId id = 0;     ///< 0 for the leftovers of a crash, which are to be dropped.
    std::int64_t acknowledged = 0;  ///< Acknowledged puts, including those that nobody needed.
    bool committed = false;
    HETSTAGE_FIELDS(task, rank, id, acknowledged, committed)

    Key key() const { return {task, rank, id}; }
  };

  /// One admitted put, also a journal record. It counts as an open put of its step.
  struct Put {
    State of;  ///< Only its key is used.
    BlockId block = 0;
    std::uint64_t variable = 0;
    Step step = 0;
    StepId step_id = 0;
    NodeId store = 0;
    std::uint32_t writer = 0;
    Box box;
    bool is_stored = false;
    std::string attrs;
    int pid = 0;
    std::optional<wire::LocalBlocks> local;
    HETSTAGE_FIELDS(of, block, variable, step, step_id, store, writer, box, is_stored, attrs, pid,
                    local)

    std::int64_t new_elements = 0;  ///< Once it is indexed: the elements that no block had covered.
    MemoryCharge charge;
  };

  enum class Phase {
    open,
    committed,  ///< It waits for gets that could otherwise see half of it.
    publishing,
    aborted,  ///< It waits for its stores to drop its blocks.
    done,     ///< Kept in case its EndStep is sent again after a crash.
  };

  State state;
  Phase phase = Phase::open;
  std::optional<SessionId> session;  ///< None after a crash, until its client reconnects.
  std::map<BlockId, Put> puts;
  int puts_under_way = 0;
  bool is_cut_short = false;         ///< Its client left without ending it.
  std::size_t unresolved = 0;        ///< Puts whose stores have yet to answer ResolveWithheld.
  std::optional<RequestKey> ending;  ///< The EndStep that waits for those answers.
};

}  // namespace hetstage::server
