#include "server/gateway/put_handler.hpp"

namespace hetstage::server {

void PutHandler::handle(From<wire::Put>& request) {
  wire::Put& put = request.body;
  check_block(put.header, put.box, put.order);
  if (put.data && (put.reserve || put.loan || std::ssize(*put.data) != put.size_bytes())) {
    throw Error(ErrorCode::invalid, "the data does not fill the box.");
  }
  if (put.local && (put.transaction == 0 || put.header.shape || put.box.ndim() == 0 ||
                    put.box.lo != Dims(put.box.ndim()))) {
    throw Error(ErrorCode::invalid, "local blocks need an open step, and have no place or shape.");
  }
  const NodeId store = mail_.group.store_for(request.client);
  mail_.to_flow(AdmitPut{request.key, request.client, put.header, put.box, store, put.reserve,
                         put.wait_mode, put.transaction, put.resent, labels_of(put.attrs),
                         std::move(put.local)});
  PendingPut& pending = puts_[request.key] = {request.client, store, {}, put.reserve};
  pending.put = std::move(put);
}

void PutHandler::handle(const From<wire::Lend>& request) {
  puts_[request.key] = {request.client, mail_.group.store_for(request.client), {}, false, true};
}

void PutHandler::handle(const From<wire::Reclaim>& request) {
  const auto found = puts_.find(request.key);
  if (found != puts_.end()) mail_.send(found->second.store, RecallLoan{request.key});
}

void PutHandler::handle(PutAdmitted& admitted) {
  const auto found = puts_.find(admitted.key);
  if (found == puts_.end()) return;
  PendingPut& pending = found->second;
  if (pending.put->data && pending.store != mail_.group.self) {
    context_.memory.stats().network_bytes += std::ssize(*pending.put->data);
  }
  if (!admitted.name.empty()) pending.put->header.name = std::move(admitted.name);
  if (Box& box = pending.put->box; pending.put->local) {
    box.lo[0] += admitted.first_row;
    box.hi[0] += admitted.first_row;
  }
  mail_.send(pending.store, StorePut{pending.client, std::move(*pending.put), std::move(admitted)});
  pending.put.reset();
}

void PutHandler::handle(const PutPlaced& notice) {
  if (!puts_.contains(notice.key)) return;
  const SpacePtr buffer = store_.take_for_transit(notice.bytes);
  context_.back(buffer, [this, buffer, key = notice.key](const Workers::Outcome& error) {
    const auto found = puts_.find(key);
    if (found == puts_.end()) return;
    if (!error.empty())
      return mail_.fail(key, ErrorCode::full, MemoryBudget::refusal(*buffer, error));
    found->second.buffer = buffer;
    leases_.grant(key, found->second.client, {buffer}, !found->second.reserve);
    mail_.answer(key, wire::Placed{buffer->place()});
  });
}

void PutHandler::handle(const From<wire::Commit>& request) {
  const RequestKey key = request.key;
  if (request.body.abandon) return mail_.post(Cancel{key});
  const auto found = puts_.find(key);
  if (found == puts_.end() || !found->second.buffer) return;
  const NodeId store = found->second.store;
  const SpacePtr buffer = std::move(found->second.buffer);
  mail_.send(store,
             PutData{key, transfer_.send(store, buffer, chunks_to_send(context_.config, *buffer))});
}

void PutHandler::handle(const PutDone& notice) {
  const auto found = puts_.find(notice.key);
  if (found == puts_.end()) return;
  if (const auto& put = found->second.put; put && put->loan) {  // No reader needs it.
    mail_.answer({notice.key.session, put->loan}, wire::Done{});
  }
  mail_.answer(notice.key, wire::Done{});
}

void PutHandler::handle(const Answer& answer) {
  if (!std::holds_alternative<wire::Done>(answer.reply)) return;
  const auto entry = puts_.extract(answer.key);
  // A lender may still be copying into its place, so it ends that lease itself.
  if (entry && !entry.mapped().reserve && !entry.mapped().is_loan) leases_.end(answer.key);
}

void PutHandler::handle(const Cancel& cancel) {
  const auto entry = puts_.extract(cancel.key);
  // A second RequestCancelled could overtake the store's PutIndexed, if that has committed the
  // block.
  if (!entry && !cancel.was_open) return;
  if (!entry || entry.mapped().put)
    return mail_.to_flow(RequestCancelled{cancel.key, cancel.cause});
  mail_.send(entry.mapped().store, AbortPut{cancel.key, cancel.cause});
}

}  // namespace hetstage::server
