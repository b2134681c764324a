#pragma once

#include "server/gateway/leases.hpp"
#include "server/store/block_store.hpp"
#include "server/store/pool_growth.hpp"
#include "server/store/step_headroom.hpp"
#include "server/transfer/bulk_transfer.hpp"

namespace hetstage::server {

/// Allocates space for admitted puts: in memory, evicting and spilling if need be, or on disk.
class SpaceAllocator {
 public:
  using Grant = std::function<void(RequestKey, SpacePtr)>;

  /// `grant` is called with backed space, unless the request has been cancelled.
  SpaceAllocator(const StoreContext& context, BlockStore& store, const Leases& leases,
                 const BulkTransfer& transfer, Grant grant)
      : context_(context),
        memory_(context.memory),
        store_(store),
        leases_(leases),
        transfer_(transfer),
        grant_(std::move(grant)) {}

  void ask(const wire::StepHeader& header, const PutAdmitted& admitted, std::int64_t bytes);
  /// Allocates even beyond `memory`: for a recalled loan, or a late put that is only compared.
  void force(RequestKey key, std::int64_t bytes);
  void cancel(RequestKey key);

  void handle(const SpaceDecision& decision);
  void handle(const FreeStep& message) { headroom_.forget(message.step_id); }

  /// Allocates what it can, and sends OutOfSpace for the puts that only a reader can help.
  void resume_waiting();
  bool has_waiting_puts() const { return !queues_.empty(); }

  void check_invariants() const;

 private:
  /// Earlier steps first, as they are freed first.
  using Priority = std::pair<Step, RequestKey>;
  using Priorities = std::set<Priority, std::less<>, RecyclingAllocator<Priority>>;

  enum class Outcome {
    over,          ///< It has its place, or has failed.
    later,         ///< Workers are making room.
    out_of_space,  ///< Flow control knows.
  };

  struct Request {
    std::string variable;
    Step step = 0;
    std::int64_t bytes = 0;
    bool is_forced = false;
    bool may_use_headroom = false;  ///< May take the room that earlier steps will need.
    std::optional<OutOfSpace> out_of_space;
    std::optional<SpaceDecision> decision;
  };

  /// Waiting requests whose sizes are within a factor of two. Only the first is retried at each
  /// event, so an event costs the same however many wait.
  struct Queue {
    Priorities all;
    Priorities unreported;  ///< Those that wait for workers, so flow control has not been told.
  };

  void serve_queues();
  void make_due(Priorities& priorities);
  Outcome attempt(Priority priority);
  void dequeue(Priority priority, std::int64_t bytes);
  Outcome find_space(RequestKey key, Request& request);
  Outcome report_out_of_space(RequestKey key, Request& request, bool fits);
  Outcome place(RequestKey key, Request& request, Use use);
  bool is_busy() const;

  const StoreContext& context_;
  MemoryBudget& memory_;
  BlockStore& store_;
  const Leases& leases_;
  const BulkTransfer& transfer_;
  Grant grant_;
  ByRequest<Request> requests_;
  std::map<int, Queue> queues_;  ///< By the bit width of the size. None is empty.
  Priorities due_;               ///< New or changed requests, each to be tried once.
  /// Requests reported as `busy` or with `viewers`. Flow control must be told when that changes.
  Priorities reported_busy_, reported_views_;
  std::uint64_t viewers_lost_ = 0;
  std::uint64_t last_serial_ = 0;
  StepHeadroom headroom_;
  PoolGrowth growth_{memory_.pool(), context_.workers};
};

}  // namespace hetstage::server
