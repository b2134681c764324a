#include "server/store/block_writer.hpp"

#include <cstring>

#include "server/store/part_digests.hpp"
#include "base/text.hpp"

namespace hetstage::server {

void Intake::handle(Lodge& request) {
  const Ticket ticket = request.admitted.ticket;
  wire::Put& put = request.put;
  const auto& expected = request.admitted.expected;
  if (put.loan && (expected || request.admitted.is_withheld)) {
    mail_.answer({ticket.session, std::exchange(put.loan, 0)}, wire::Done{});
  }
  if (!put.loan) return find_room(arriving_[ticket].lodge = std::move(request));
  const Ticket loan{ticket.session, put.loan};
  const BlockPtr block = shelve(request, nullptr);
  if (!block) return mail_.answer(loan, wire::Done{});
  block->loan = loan;
  arriving_[loan] = {std::move(request), block};
}

void Intake::find_room(const Lodge& lodge) {
  const auto& [who, put, admitted] = lodge;
  const auto& expected = admitted.expected;
  if (expected && expected->attrs &&
      !std::ranges::includes(*expected->attrs, digest_attrs({put.attrs}))) {
    return refuse(admitted.ticket, "would change its attrs");
  }
  const auto bytes = put.box.volume() * put.header.type.size_bytes;
  expected && expected->is_redundant ? rooms.insist(admitted.ticket, bytes)
                                     : rooms.ask(put.header, admitted, bytes);
}

void Intake::handle(const From<wire::Commit>& request) {
  const auto found = arriving_.find(request.ticket);
  if (found != arriving_.end() && found->second.space && !request.body.abandon)
    commit(request.ticket);
}

void Intake::handle(const Cargo& cargo) {
  freight_.receive(cargo.consignment, arriving_.at(cargo.ticket).space,
                   [this, ticket = cargo.ticket] { commit(ticket); });
}

void Intake::handle(const Retract& order) {
  const auto entry = arriving_.extract(order.ticket);
  if (!entry) return;
  const Arriving& arriving = entry.mapped();
  rooms.take_back(order.ticket);
  if (arriving.space) arriving.space->orphan();
  if (!arriving.lent) return mail_.to_flow(Withdraw{order.ticket, order.cause});
  arriving.lent->loan.reset();
  arriving.lent->loss = std::make_unique<wire::Failure>(
      ErrorCode::peer_failed,
      text(describe(arriving.lodge.who), " only lent a block of it, and has gone. ",
           "Put it without `borrow`, or close the stage before the end."));
}

void Intake::handle(const Returned& notice) {
  const auto found = arriving_.find(notice.ticket);
  // A get that found the block before it was freed still waits for it.
  if (found == arriving_.end() || found->second.recalled) return;
  found->second.lent->loan.reset();
  arriving_.erase(found);
  mail_.answer(notice.ticket, wire::Done{});
}

bool Intake::summon(Part& part) {
  const Block& block = *part.block;
  if (block.loss) throw Error(block.loss->code, block.loss->message);
  if (block.loan) recall(*block.loan);
  return block.space && context_.is_readable(part);
}

void Intake::recall(Ticket loan) {
  const auto found = arriving_.find(loan);
  if (found == arriving_.end() || !found->second.lent ||
      std::exchange(found->second.recalled, true))
    return;
  rooms.insist(loan, found->second.lent->image.size_bytes);
}

void Intake::hand_over(Ticket ticket, SpacePtr space) {
  Arriving& arriving = arriving_.at(ticket);
  arriving.space = space;
  const wire::Put& put = arriving.lodge.put;
  if (put.data) {
    std::memcpy(space->extent.data(), put.data->data(), put.data->size());
    commit(ticket);
  } else if (ticket.gateway() == mail_.group.self) {
    leases_.grant(ticket, arriving.lodge.who, {space}, !put.reserve);
    mail_.answer(ticket, wire::Placed{space->place()});
  } else {
    mail_.to_gateway(Lodged{ticket, space->size_bytes()});
  }
}

void Intake::commit(Ticket ticket) {
  const auto found = arriving_.find(ticket);
  if (found == arriving_.end()) return;  // Retracted while its bytes were on their way.
  auto& [lodge, lent, recalled, space] = found->second;
  if (lodge.admitted.expected) return compare(found->second);
  const auto go_on = [this, ticket](const Workers::Outcome& damage) {
    if (damage.empty()) return commit(ticket);
    mail_.fail(ticket, ErrorCode::unavailable, damage + ". Mend the disk, and put it again.");
  };
  if (space->on_disk() && !context_.has_checksums(space, go_on)) return;
  std::string record = lodge.put.box.empty() ? "" : inventory_.describe(lodge.put, lodge.admitted);
  const auto enter = [&] { inventory_.enter(lodge.admitted.block, record, *space); };
  if (!record.empty() && !mail_.attempt(ticket, enter)) return;
  const auto entry = arriving_.extract(found);
  if (lent) {
    lent->space = std::move(space);
    lent->loan.reset();
    if (shelf_.find(lent->id)) shelf_.add(lent);
    return mail_.answer(ticket, wire::Done{});
  }
  // Before the index tells a waiting reader, so that the reader can call off what comes too late.
  if (const BlockPtr block = shelve(lodge, std::move(space), std::move(record))) {
    reorganizer_.arrive(block, lodge.put.header.name, lodge.admitted);
  }
}

void Intake::compare(Arriving& arriving) {
  const auto& [who, put, admitted] = arriving.lodge;
  // With no space meanwhile, it cannot be committed twice.
  const SpacePtr space = std::move(arriving.space);
  const auto block =
      shelf_.make_block(admitted.block, admitted.step_id, put.header.type, put.box, put.order, {});
  std::vector<Part> parts;
  for (const Lattice& part : admitted.expected->parts)
    parts.push_back({part, block, nullptr, space});
  digest_parts(context_, std::move(parts), [this, space, ticket = admitted.ticket](Digest digest) {
    const auto found = arriving_.find(ticket);
    if (found == arriving_.end()) return space->orphan();
    found->second.space = space;
    const Expected expected = *found->second.lodge.admitted.expected;
    if (digest != expected.digest) return refuse(ticket, "would change its elements");
    found->second.lodge.admitted.expected.reset();
    if (!expected.is_redundant) return commit(ticket);
    space->orphan();
    arriving_.erase(found);
    mail_.to_flow(Indexed{ticket});
  });
}

void Intake::refuse(Ticket ticket, const std::string& how) {
  const Error error = late_put_error(how);
  mail_.fail(ticket, error.code(), error.what());
}

void Intake::handle(const Resolve& order) {
  const BlockPtr block = shelf_.find(order.ticket.request);
  if (block && order.publish_in) {
    const Image& image = block->image;
    return registrar.enter(
        {.ticket = order.ticket, .step_id = order.step_id, .writer = order.writer},
        *order.publish_in, {block->id, mail_.group.self, image.box, image.arrangement.order}, {});
  }
  if (block) shelf_.handle(Overwritten{block->id, block->image.box});
  mail_.to_flow(Indexed{order.ticket});
}

BlockPtr Intake::shelve(Lodge& lodge, SpacePtr space, std::string record) {
  auto& [who, put, admitted] = lodge;
  if (admitted.is_withheld) {
    mail_.to_flow(Indexed{admitted.ticket, 0, std::move(put.attrs)});
  } else {
    registrar.enter(admitted, put.header, {admitted.block, mail_.group.self, put.box, put.order},
                    std::move(put.attrs));
  }
  if (put.box.empty()) return nullptr;
  const auto block = shelf_.make_block(admitted.block, admitted.step_id, put.header.type, put.box,
                                       put.order, std::move(space), std::move(record));
  shelf_.add(block);
  return block;
}

}  // namespace hetstage::server
