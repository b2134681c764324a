#pragma once

#include <map>

#include "server/core/messages.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// The spaces that this server's clients may be using, which stay as they are until they let go.
class Leases {
 public:
  explicit Leases(const Context& context);

  /// `brief` if the client only copies.
  void grant(Ticket ticket, const Who& who, std::vector<SpacePtr> spaces, bool brief);
  /// All of a session's that are not brief.
  void share(SessionId from, SessionId to);
  void end(Ticket ticket);

  bool any_brief() const { return brief_count_ > 0; }
  /// Those whose leases alone keep some memory in use.
  std::vector<Who> viewers() const;
  /// How often a session has ceased to be one of those.
  std::uint64_t viewers_lost() const { return viewers_lost_; }

  void handle(const From<wire::Read>& request);
  void handle(const From<wire::Write>& request);
  void handle(const From<wire::Drop>& request) { end(request.ticket); }
  void handle(const Disconnected& notice);

  void check_invariants() const;

 private:
  struct Lease {
    Who who;
    std::vector<SpacePtr> spaces;
    bool brief = false;
  };

  using Holding = std::pair<const Space*, Ticket>;

  /// A space has become, or ceased to be, one that this lease keeps in use for nothing else.
  void count_spare(Ticket lease, int change);
  /// Throws Error unless the lease has the bytes from `first` to `last` around the place.
  std::byte* locate(Ticket lease, const wire::Place& place, std::int64_t first,
                    std::int64_t last) const;

  const Context& context_;
  ByTicket<Lease> leases_;
  std::set<Holding, std::less<>, Recycling<Holding>> holdings_;
  std::int64_t brief_count_ = 0;
  ByTicket<std::int64_t> spares_;  ///< Of the sessions that have any, each under its request 0.
  std::uint64_t viewers_lost_ = 0;
};

}  // namespace hetstage::server
