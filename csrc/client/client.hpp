#pragma once

#include "client/lender.hpp"
#include "client/read_ahead.hpp"

namespace hetstage::client {

/// One process' session with a service, through one of its servers. Thread-safe. All failures throw
/// Error.
class Client {
 public:
  Client(const Route& route, wire::Hello hello, const Wait& wait)
      : link_(Link::open(route, std::move(hello), wait)) {}
  Client(const Client&) = delete;
  ~Client() { close(); }

  const wire::Welcome& welcome() const { return link_->welcome(); }

  Writing put(wire::Put put, Contents contents);
  Reservation reserve(wire::Put put, const Wait& wait);
  Reading get(const wire::Get& get);
  /// The request has at least one name.
  wire::Offer next(const wire::Next& request, const Wait& wait);

  /// The loan is over at once if the block has to outlast this client.
  std::shared_ptr<Lender::Loan> lend(wire::Put put, Contents contents, const Wait& wait);
  Lender& lender() { return *lender_; }

  /// Until its end, the puts of this step (and of these names) are one transaction.
  void begin_step(Step step, std::optional<std::vector<std::string>> names) {
    open_step_.begin(step, std::move(names));
  }
  /// Waits for its puts, and commits or aborts it. It is over even if this throws.
  void end_step(bool abort, const Wait& wait);

  /// Any request that has one reply and leases nothing.
  wire::Reply ask(const wire::Request& request, const Wait& wait);

  /// Reclaims all loans, and fails the requests that are under way. Leases stay good.
  /// Returns the step that was open, if any: that is aborted, and the client leaves as failed.
  std::optional<Step> close(wire::Goodbye goodbye = {}, const Wait& wait = {});

 private:
  std::shared_ptr<Link> link_;
  std::shared_ptr<Lender> lender_ = std::make_shared<Lender>();
  ReadAhead read_ahead_;
  OpenStep open_step_;
};

}  // namespace hetstage::client
