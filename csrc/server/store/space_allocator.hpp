#pragma once

#include "server/store/step_headroom.hpp"
#include "server/transfer/bulk_transfer.hpp"
#include "server/gateway/leases.hpp"
#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Finds admitted puts their space: in memory, by evicting and spilling if need be, or on disk.
class Rooms {
 public:
  using Grant = std::function<void(Ticket, SpacePtr)>;

  /// `grant` is called with backed space, unless the request has been taken back.
  Rooms(const Context& context, Shelf& shelf, const Leases& leases, const Freight& freight,
        Grant grant)
      : context_(context),
        memory_(context.memory),
        shelf_(shelf),
        leases_(leases),
        freight_(freight),
        grant_(std::move(grant)) {}

  void ask(const wire::StepHeader& header, const Admitted& admitted, std::int64_t bytes);
  /// For a block that exists already in its writer's memory. It gets space even past the bound.
  void insist(Ticket ticket, std::int64_t bytes);
  void take_back(Ticket ticket);

  void handle(const Verdict& verdict);
  void handle(const FreeStep& order) { debts_.forget(order.step_id); }

  /// Places what it can, and tells flow control of the puts that only a reader can help.
  void settle();

  void check_invariants() const;

 private:
  /// Earlier steps first, as they are freed first.
  using Turn = std::pair<Step, Ticket>;
  using Turns = std::set<Turn, std::less<>, Recycling<Turn>>;

  enum class Outcome {
    over,     ///< It has its place, or has failed.
    later,    ///< Workers are making room.
    starved,  ///< Flow control knows.
  };

  struct Request {
    std::string variable;
    Step step = 0;
    std::int64_t bytes = 0;
    bool insistent = false;
    bool privileged = false;  ///< May take the room that earlier steps will need.
    std::optional<Starved> starved;
    std::optional<Verdict> verdict;
  };

  /// Requests that have found no room, and whose sizes are within a factor of two. Only the first
  /// tries again at every event, so an event costs the same however many wait.
  struct Queue {
    Turns all;
    Turns untold;  ///< Those that have been waiting for workers, and not for a reader.
  };

  void serve_queues();
  void make_due(Turns& turns);
  Outcome attempt(Turn turn);
  void dequeue(Turn turn, std::int64_t bytes);
  Outcome seek(Ticket ticket, Request& request);
  Outcome starve(Ticket ticket, Request& request, bool fits);
  Outcome place(Ticket ticket, Request& request, Use use);
  bool is_busy() const;

  const Context& context_;
  Memory& memory_;
  Shelf& shelf_;
  const Leases& leases_;
  const Freight& freight_;
  Grant grant_;
  ByTicket<Request> requests_;
  std::map<int, Queue> queues_;  ///< By the bits of their sizes. None is empty.
  Turns due_;                    ///< New, or with news: each is to try once.
  /// Flow control lets these wait for copies, or for views, and must hear when those have ended.
  Turns told_of_copies_, told_of_views_;
  std::uint64_t viewers_lost_ = 0;
  std::uint64_t last_serial_ = 0;
  Debts debts_;
};

}  // namespace hetstage::server
