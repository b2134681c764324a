#pragma once

#include <map>

#include "server/messages.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// The spaces that this server's clients may be using, which stay as they are until they let go.
class Leases {
 public:
  explicit Leases(const Context& context) : context_(context) {}

  /// `brief` if the client only copies.
  void grant(Ticket ticket, const Who& who, std::vector<SpacePtr> spaces, bool brief);
  /// All of a session's that are not brief.
  void share(SessionId from, SessionId to);
  void end(Ticket ticket) { leases_.erase(ticket); }

  bool any_brief() const;
  /// Those whose leases alone keep some memory in use.
  std::vector<Who> viewers() const;

  void handle(const From<wire::Read>& request);
  void handle(const From<wire::Write>& request);
  void handle(const From<wire::Drop>& request) { end(request.ticket); }
  void handle(const Disconnected& notice);

 private:
  struct Lease {
    Who who;
    std::vector<SpacePtr> spaces;
    bool brief = false;
  };

  /// Throws Error unless the lease has the bytes from `first` to `last` around the place.
  std::byte* locate(Ticket lease, const wire::Place& place, std::int64_t first,
                    std::int64_t last) const;

  const Context& context_;
  ByTicket<Lease> leases_;
};

}  // namespace hetstage::server
