#pragma once

#include "server/routes/local_route.hpp"

namespace hetstage::server {

/// One server's part in revoking a route: it freezes the watermarks, and turns the puts that have
/// not been released into requests again. See RouteRevocation for flow control's part.
class LogReplay {
 public:
  struct Request {
    SessionId session = 0;
    const ClientId& client;
    wire::Request body;
  };

  explicit LogReplay(LocalRoute& route) : route_(route) {}

  // In this order.
  routing::Frozen freeze();
  routing::Tallied tally(const routing::Tally& tally);
  /// None when all have been made. Each must have been answered before the next.
  std::optional<Request> next();
  /// The last request has failed.
  void lose(wire::Failure failure);
  routing::Replayed finish() { return {std::move(losses_)}; }

 private:
  struct LoggedPut {
    route::Entry entry;
    route::Geometry geometry;
    std::size_t variable = 0;
    std::size_t log = 0;
  };
  struct Call {
    std::uint32_t role = 0;
    Step step = 0;
    std::variant<const LoggedPut*, wire::EndStep> body;
  };

  routing::FrozenVariable freeze(std::size_t variable);
  void collect_puts(std::size_t variable, std::size_t number, std::int64_t first, std::int64_t end);
  void list_calls();
  void end_transaction(std::uint32_t role);
  void end_step(std::uint32_t role, wire::TransactionId transaction, Step step);
  wire::Put request_of(const LoggedPut& logged) const;
  void lose_log(std::size_t variable, std::size_t number);

  LocalRoute& route_;
  std::vector<Step> closed_;                        ///< For each role.
  std::vector<std::vector<std::int64_t>> entries_;  ///< For each variable and log.
  std::vector<LoggedPut> puts_;
  std::vector<Call> calls_;
  std::size_t made_ = 0;
  std::vector<routing::Loss> losses_;
};

}  // namespace hetstage::server
