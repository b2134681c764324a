#pragma once

#include <map>

#include "server/core/messages.hpp"
#include "server/store/context.hpp"

namespace hetstage::server {

/// The spaces that this server's clients may be using, which stay as they are until they let go.
class Leases {
 public:
  explicit Leases(const StoreContext& context);

  /// `brief` if the client only copies.
  void grant(RequestKey key, const ClientId& client, std::vector<SpacePtr> spaces, bool brief);
  /// All of a session's that are not brief.
  void share(SessionId from, SessionId to);
  void end(RequestKey key);

  bool any_brief() const { return brief_count_ > 0; }
  /// Those whose leases alone keep some memory in use.
  std::vector<ClientId> viewers() const;
  /// How often a session has ceased to be one of those.
  std::uint64_t viewers_lost() const { return viewers_lost_; }

  void handle(const From<wire::ReadLease>& request);
  void handle(const From<wire::WriteLease>& request);
  void handle(const From<wire::EndRequest>& request) { end(request.key); }
  void handle(const Disconnected& notice);

  void check_invariants() const;

 private:
  struct Lease {
    ClientId client;
    std::vector<SpacePtr> spaces;
    bool brief = false;
  };

  using Holding = std::pair<const Space*, RequestKey>;

  /// A space has become, or ceased to be, one that this lease keeps in use for nothing else.
  void count_view(RequestKey lease, int change);
  /// Throws Error unless the lease has the bytes from `first` to `last` around the place.
  std::byte* locate(RequestKey lease, const wire::Place& place, std::int64_t first,
                    std::int64_t last) const;

  const StoreContext& context_;
  ByRequest<Lease> leases_;
  std::set<Holding, std::less<>, RecyclingAllocator<Holding>> holdings_;
  std::int64_t brief_count_ = 0;
  ByRequest<std::int64_t>
      view_counts_;  ///< Of the sessions that have any, each under its request 0.
  std::uint64_t viewers_lost_ = 0;
};

}  // namespace hetstage::server
