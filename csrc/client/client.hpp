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

  Writing put(wire::Put put, Contents contents) {
    return {link_, std::move(put), std::move(contents)};
  }
  Reservation reserve(wire::Put put, const Wait& wait) { return {link_, std::move(put), wait}; }
  Reading get(const wire::Get& get);
  /// The request has at least one name.
  wire::Offer next(const wire::Next& request, const Wait& wait);

  /// The loan is over at once if the block has to outlast this client.
  std::shared_ptr<Lender::Loan> lend(wire::Put put, Contents contents, const Wait& wait);
  Lender& lender() { return *lender_; }

  /// Any request that has one reply and leases nothing.
  wire::Reply ask(const wire::Request& request, const Wait& wait);

  /// Reclaims all loans, and fails the requests that are under way. Leases stay good.
  void close(const wire::Goodbye& goodbye = {}, const Wait& wait = {});

 private:
  std::shared_ptr<Link> link_;
  std::shared_ptr<Lender> lender_ = std::make_shared<Lender>();
  ReadAhead read_ahead_;
};

}  // namespace hetstage::client
