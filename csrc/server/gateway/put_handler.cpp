#include "server/gateway/put_handler.hpp"

namespace hetstage::server {

void Gate::handle(From<wire::Put>& request) {
  wire::Put& put = request.body;
  check_block(put.header, put.box, put.order);
  if (put.data && (put.reserve || put.loan || std::ssize(*put.data) != put.size_bytes())) {
    throw Error(ErrorCode::invalid, "the data does not fill the box.");
  }
  const NodeId store = mail_.group.store_for(request.who);
  mail_.to_flow(Admit{request.ticket, request.who, put.header, put.box, store, put.reserve,
                      put.patience, put.transaction, put.resent, labels_of(put.attrs)});
  Passing& passing = passing_[request.ticket] = {request.who, store, {}, put.reserve};
  passing.put = std::move(put);
}

void Gate::handle(const From<wire::Lend>& request) {
  passing_[request.ticket] = {request.who, mail_.group.store_for(request.who), {}, false, true};
}

void Gate::handle(const From<wire::Reclaim>& request) {
  const auto found = passing_.find(request.ticket);
  if (found != passing_.end()) mail_.send(found->second.store, Recall{request.ticket});
}

void Gate::handle(Admitted& admitted) {
  const auto found = passing_.find(admitted.ticket);
  if (found == passing_.end()) return;
  Passing& passing = found->second;
  if (passing.put->data && passing.store != mail_.group.self) {
    context_.memory.stats().network_bytes += std::ssize(*passing.put->data);
  }
  if (!admitted.name.empty()) passing.put->header.name = std::move(admitted.name);
  mail_.send(passing.store, Lodge{passing.who, std::move(*passing.put), std::move(admitted)});
  passing.put.reset();
}

void Gate::handle(const Lodged& notice) {
  if (!passing_.contains(notice.ticket)) return;
  const SpacePtr buffer = shelf_.take_for_transit(notice.bytes);
  context_.back(buffer, [this, buffer, ticket = notice.ticket](const Workers::Outcome& error) {
    const auto found = passing_.find(ticket);
    if (found == passing_.end()) return;
    if (!error.empty()) return mail_.fail(ticket, ErrorCode::full, Memory::refusal(*buffer, error));
    found->second.buffer = buffer;
    leases_.grant(ticket, found->second.who, {buffer}, !found->second.reserve);
    mail_.answer(ticket, wire::Placed{buffer->place()});
  });
}

void Gate::handle(const From<wire::Commit>& request) {
  const Ticket ticket = request.ticket;
  if (request.body.abandon) return mail_.post(Cancel{ticket});
  const auto found = passing_.find(ticket);
  if (found == passing_.end() || !found->second.buffer) return;
  const NodeId store = found->second.store;
  const SpacePtr buffer = std::move(found->second.buffer);
  mail_.send(store, Cargo{ticket, freight_.send(store, buffer, 0, buffer->size_bytes())});
}

void Gate::handle(const Accepted& notice) {
  const auto found = passing_.find(notice.ticket);
  if (found == passing_.end()) return;
  if (const auto& put = found->second.put; put && put->loan) {  // Nobody wants it.
    mail_.answer({notice.ticket.session, put->loan}, wire::Done{});
  }
  mail_.answer(notice.ticket, wire::Done{});
}

void Gate::handle(const Answer& answer) {
  if (!std::holds_alternative<wire::Done>(answer.reply)) return;
  const auto entry = passing_.extract(answer.ticket);
  // A lender may be in the middle of a copy that nobody needs any more. It ends its lease itself.
  if (entry && !entry.mapped().reserve && !entry.mapped().is_loan) leases_.end(answer.ticket);
}

void Gate::handle(const Cancel& cancel) {
  const auto entry = passing_.extract(cancel.ticket);
  // A second Withdraw could overtake the store's word that it has committed the block after all.
  if (!entry && !cancel.was_open) return;
  if (!entry || entry.mapped().put) return mail_.to_flow(Withdraw{cancel.ticket, cancel.cause});
  mail_.send(entry.mapped().store, Retract{cancel.ticket, cancel.cause});
}

}  // namespace hetstage::server
