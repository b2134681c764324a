#include "client/client.hpp"

#include "wire/text.hpp"

namespace hetstage::client {
namespace {

constexpr double goodbye_seconds = 2;

}  // namespace

Writing Client::put(wire::Put put, Contents contents) {
  Membership membership = open_step_.join(put);
  return {link_, std::move(put), std::move(contents), std::move(membership)};
}

Reservation Client::reserve(wire::Put put, const Wait& wait) {
  Membership membership = open_step_.join(put);
  return {link_, std::move(put), std::move(membership), wait};
}

std::shared_ptr<Lender::Loan> Client::lend(wire::Put put, Contents contents, const Wait& wait) {
  Membership membership = open_step_.join(put);
  if (welcome().takes_loans && !membership) {
    return lender_->lend(link_->connection(), std::move(put), std::move(contents), wait);
  }
  Writing(link_, std::move(put), std::move(contents), std::move(membership)).finish(wait);
  return std::make_shared<Lender::Loan>(0, true);
}

void Client::end_step(bool abort, const Wait& wait) {
  const auto transaction = open_step_.take();
  if (!transaction) throw Error(ErrorCode::invalid, "no step is open. Begin one first.");
  try {
    transaction->await_puts(wait);
  } catch (...) {
    const Errand unawaited(link_, transaction->end_request(true));
    throw;
  }
  ask(transaction->end_request(abort), wait);
}

Reading Client::get(const wire::Get& get) {
  if (const auto sent = read_ahead_.take(get)) return std::move(*sent);
  return {link_, get};
}

wire::Offer Client::next(const wire::Next& request, const Wait& wait) {
  const auto send = [&] {
    const Batch batch(link_->connection_if_any());
    read_ahead_.move_on(link_, request);
    return Errand(link_, request);
  };
  wire::Offer offer;
  send().run(wait, [&](Call& call) { offer = expect<wire::Offer>(call.await(wait)); }).settle();
  read_ahead_.offered(request, offer);
  return offer;
}

wire::Reply Client::ask(const wire::Request& request, const Wait& wait) {
  if (const auto* release = std::get_if<wire::Release>(&request)) read_ahead_.forget(release->name);
  if (const auto* removal = std::get_if<wire::Delete>(&request)) read_ahead_.forget(removal->name);
  wire::Reply reply;
  const auto pursue = [&](Call& call) {
    reply = call.await(wait);
    if (const auto* keep = std::get_if<wire::Keep>(&request)) link_->remember(*keep);
  };
  Errand(link_, request).run(wait, pursue).settle();
  return reply;
}

std::optional<Step> Client::close(wire::Goodbye goodbye, const Wait& wait) {
  const auto connection = link_->close(Wait::for_seconds(goodbye_seconds));
  if (!connection) return {};
  std::optional<Step> open;
  if (const auto transaction = open_step_.take()) open = transaction->step();
  if (open && goodbye.failure.empty()) goodbye.failure = text("left step ", *open, " open");
  read_ahead_.forget_all();
  const wire::Failure closed{ErrorCode::unavailable, closed_text};
  try {
    lender_->reclaim_all(wait);
  } catch (...) {  // Interrupted. The loans are lost, but their buffers must be left alone.
    connection->shut(closed);
    lender_->reclaim_all({});
    throw;
  }
  try {
    exchange(connection, goodbye, Wait::for_seconds(goodbye_seconds));
  } catch (const Error&) {  // The service has gone first, which leaves nothing to tell it.
  }
  connection->shut(closed);
  return open;
}

}  // namespace hetstage::client
