#pragma once

#include <map>

#include "server/core/messages.hpp"
#include "server/store/context.hpp"
#include "wire/data_link.hpp"

namespace hetstage::server {

/// Tracks the spaces that this server's clients may be using. Leased space is not reused or
/// spilled.
class Leases {
 public:
  explicit Leases(const StoreContext& context);

  /// A lease is `brief` if the client only copies, and is not for a view or a reservation.
  void grant(RequestKey key, const ClientId& client, std::vector<SpacePtr> spaces, bool brief);
  /// Gives session `to`, a forked child's, a copy of each lease of `from` that is not brief.
  void share(SessionId from, SessionId to);
  void end(RequestKey key);
  /// The addresses of a transfer's arrays, which stay leased until `end(link)`. Throws Error
  /// unless they lie in the client's lease.
  std::vector<std::byte*> begin_transfer(SessionId client, const wire::LeaseTransfer& transfer,
                                         RequestKey link);

  /// Is told of each space that a client still leases when its socket closes.
  std::function<void(const SpacePtr&, const ClientId&)> on_cut_off;

  bool any_brief() const { return brief_count_ > 0; }
  /// The clients that lease memory which could otherwise be freed.
  std::vector<ClientId> viewers() const;
  /// Counts up whenever a client leaves `viewers`.
  std::uint64_t viewers_lost() const { return viewers_lost_; }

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

  /// Adds to the session's count of spaces that only leases keep in use.
  void count_view(RequestKey lease, int change);

  const StoreContext& context_;
  ByRequest<Lease> leases_;
  std::set<Holding, std::less<>, RecyclingAllocator<Holding>> holdings_;
  std::int64_t brief_count_ = 0;
  ByRequest<std::int64_t> view_counts_;  ///< By session, under request 0. No count is 0.
  std::uint64_t viewers_lost_ = 0;
};

}  // namespace hetstage::server
