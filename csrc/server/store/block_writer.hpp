#pragma once

#include "server/index/index_insert.hpp"
#include "server/convert/layout_policy.hpp"
#include "server/store/space_allocator.hpp"

namespace hetstage::server {

/// The store's side of a put: has its place filled, shelves its block and has that indexed. A lent
/// block is shelved empty, and goes the same way when it is recalled.
class Intake {
 public:
  Intake(const Context& context, Shelf& shelf, Leases& leases, Freight& freight,
         Reorganizer& reorganizer)
      : context_(context),
        mail_(context.mail),
        inventory_(context.inventory),
        shelf_(shelf),
        leases_(leases),
        freight_(freight),
        reorganizer_(reorganizer),
        registrar(context.mail),
        rooms(context, shelf, leases, freight,
              [this](Ticket ticket, SpacePtr space) { hand_over(ticket, std::move(space)); }) {}

  void handle(Lodge& request);
  void handle(const From<wire::Commit>& request);
  void handle(const Cargo& cargo);
  void handle(const Retract& order);
  void handle(const Recall& order) { recall(order.ticket); }
  void handle(const Returned& notice);
  void handle(const Resolve& order);

  /// Whether the part's elements are here, and sound; if not, ask again after the next event.
  /// Throws Error if they are lost or damaged.
  bool summon(Part& part);

 private:
  struct Arriving {
    Lodge lodge;
    BlockPtr lent;  ///< If this is the ticket of a loan.
    bool recalled = false;
    SpacePtr space;  ///< Once the client may write to it.
  };

  void find_room(const Lodge& lodge);
  void recall(Ticket loan);
  void hand_over(Ticket ticket, SpacePtr space);
  void commit(Ticket ticket);
  /// Commits the put, or fails it, by whether it has what is expected of it.
  void compare(Arriving& arriving);
  void refuse(Ticket ticket, const std::string& how);
  BlockPtr shelve(Lodge& lodge, SpacePtr space, std::string record = {});

  const Context& context_;
  Mailbox& mail_;
  Inventory& inventory_;
  Shelf& shelf_;
  Leases& leases_;
  Freight& freight_;
  Reorganizer& reorganizer_;
  ByTicket<Arriving> arriving_;

 public:
  Registrar registrar;
  Rooms rooms;
};

}  // namespace hetstage::server
