#include "server/store/block_writer.hpp"

#include <cstring>

#include "base/text.hpp"
#include "server/store/part_digests.hpp"

namespace hetstage::server {

void BlockWriter::handle(StorePut& request) {
  const RequestKey key = request.admitted.key;
  wire::Put& put = request.put;
  const auto& expected = request.admitted.expected;
  if (put.loan && (expected || request.admitted.is_withheld)) {
    mail_.answer({key.session, std::exchange(put.loan, 0)}, wire::Done{});
  }
  if (!put.loan) return find_room(writes_[key] = {std::move(request)});
  const RequestKey loan{key.session, put.loan};
  const BlockPtr block = store_block(request, nullptr);
  if (!block) return mail_.answer(loan, wire::Done{});
  block->loan = loan;
  writes_[loan] = {std::move(request), block};
}

void BlockWriter::find_room(const PendingWrite& write) {
  const auto& [client, put, admitted] = write.to_store;
  const RequestKey key = admitted.key;
  // The server reads a late put, to compare it.
  const bool may_stay_on_gpu = context_.config.gpu_memory_bytes > 0 && !put.gpu.empty() &&
                               !put.data && !put.box.empty() && !admitted.expected &&
                               key.gateway() == mail_.group.self;
  if (!may_stay_on_gpu) return find_room_on_host(write);
  gpus.allocate(put.gpu, *put.size_bytes(), [this, key](SpacePtr space) {
    const auto found = writes_.find(key);
    if (found == writes_.end()) return;
    space ? hand_over(key, std::move(space)) : find_room_on_host(found->second);
  });
}

void BlockWriter::find_room_on_host(const PendingWrite& write) {
  const auto& [client, put, admitted] = write.to_store;
  const auto& expected = admitted.expected;
  if (expected && expected->attrs &&
      !std::ranges::includes(*expected->attrs, digest_attrs({put.attrs}))) {
    return refuse(admitted.key, "would change its attrs");
  }
  const auto bytes = put.box.volume() * put.header.type.size_bytes;
  if (admitted.key.is_replay()) {  // It has had its memory in a route's arena, and cannot wait.
    const SpacePtr space = context_.memory.take(bytes, Use::block);
    space->back();
    return hand_over(admitted.key, space);
  }
  const bool cannot_wait = write.vacated || (expected && expected->is_redundant);
  cannot_wait ? allocator.force(admitted.key, bytes) : allocator.ask(put.header, admitted, bytes);
}

void BlockWriter::handle(const From<wire::Commit>& request) {
  const auto found = writes_.find(request.key);
  if (found == writes_.end() || !found->second.space || request.body.abandon) return;
  PendingWrite& write = found->second;
  if (!request.body.relocate || !write.space->on_gpu()) return commit(request.key);
  write.vacated = std::move(write.space);
  find_room(write);
}

void BlockWriter::handle(const PutData& message) {
  transfer_.receive(message.bulk, writes_.at(message.key).space,
                    [this, key = message.key] { commit(key); });
}

void BlockWriter::handle(const AbortPut& message) {
  const auto entry = writes_.extract(message.key);
  if (!entry) return;
  const PendingWrite& write = entry.mapped();
  allocator.cancel(message.key);
  if (write.space) write.space->orphan();
  if (!write.lent) return mail_.to_flow(RequestCancelled{message.key, message.cause});
  write.lent->loan.reset();
  write.lent->loss = std::make_unique<wire::Failure>(
      ErrorCode::peer_failed,
      text(describe(write.to_store.client), " only lent a block of it, and has gone. ",
           "Put it without `borrow`, or close the stage before the end."));
}

void BlockWriter::handle(const LoanReturned& notice) {
  const auto found = writes_.find(notice.key);
  // A get that found the block before it was freed still waits for it.
  if (found == writes_.end() || found->second.recalled) return;
  found->second.lent->loan.reset();
  writes_.erase(found);
  mail_.answer(notice.key, wire::Done{});
}

bool BlockWriter::ensure_readable(BlockPart& part) {
  const Block& block = *part.block;
  if (block.loss) throw Error(block.loss->code, block.loss->message);
  if (block.loan) recall(*block.loan);
  if (block.gpu_space && !block.space) gpus.download(part.block);
  return block.space && context_.is_readable(part);
}

void BlockWriter::recall(RequestKey loan) {
  const auto found = writes_.find(loan);
  if (found == writes_.end() || !found->second.lent || std::exchange(found->second.recalled, true))
    return;
  allocator.force(loan, found->second.lent->layout.size_bytes);
}

void BlockWriter::hand_over(RequestKey key, SpacePtr space) {
  PendingWrite& write = writes_.at(key);
  write.space = space;
  const wire::Put& put = write.to_store.put;
  if (put.data) {
    std::memcpy(space->extent.data(), put.data->data(), put.data->size());
    commit(key);
  } else if (key.gateway() == mail_.group.self) {
    std::vector spaces{space};
    if (write.vacated) spaces.push_back(write.vacated);
    leases_.grant(key, write.to_store.client, std::move(spaces), !put.reserve);
    mail_.answer(key, wire::Placed{space->place(), space->on_gpu()});
  } else {
    mail_.to_gateway(PutPlaced{key, space->size_bytes()});
  }
}

void BlockWriter::commit(RequestKey key) {
  const auto found = writes_.find(key);
  if (found == writes_.end()) return;  // Aborted while its bytes were on their way.
  auto& [to_store, lent, recalled, space, vacated] = found->second;
  if (to_store.admitted.expected) return compare(found->second);
  const auto go_on = [this, key](const Workers::Outcome& damage) {
    if (damage.empty()) return commit(key);
    mail_.fail(key, ErrorCode::unavailable, damage + ". Mend the disk, and put it again.");
  };
  if (space->on_disk() && !context_.has_checksums(space, go_on)) return;
  std::string record =
      to_store.put.box.empty() ? "" : journal_.describe(to_store.put, to_store.admitted);
  const auto enter = [&] { journal_.enter(to_store.admitted.block, record, *space); };
  if (!record.empty() && !mail_.attempt(key, enter)) return;
  const auto entry = writes_.extract(found);
  if (vacated) leases_.grant(key, to_store.client, {vacated}, false);
  if (lent) {
    lent->space = std::move(space);
    lent->loan.reset();
    if (store_.find(lent->id)) store_.add(lent);
    return mail_.answer(key, wire::Done{});
  }
  // Prefetches start before the index wakes a reader, so that the reader can cancel a late one.
  const BlockPtr block = store_block(to_store, std::move(space), std::move(record));
  if (!block) return;
  if (block->space) layouts_.on_arrival(block, to_store.put.header.name, to_store.admitted);
  announcer.on_arrival(*block, to_store.put.header.name, to_store.admitted);
}

void BlockWriter::compare(PendingWrite& write) {
  const auto& [client, put, admitted] = write.to_store;
  // Taking the space away keeps a second Commit from doing anything.
  const SpacePtr space = std::move(write.space);
  const auto block =
      store_.make_block(admitted.block, admitted.step_id, put.header.type, put.box, put.order, {});
  std::vector<BlockPart> parts;
  for (const Hyperslab& part : admitted.expected->parts)
    parts.push_back({part, block, nullptr, space});
  digest_parts(context_, std::move(parts), [this, space, key = admitted.key](Digest digest) {
    const auto found = writes_.find(key);
    if (found == writes_.end()) return space->orphan();
    found->second.space = space;
    const ExpectedContents expected = *found->second.to_store.admitted.expected;
    if (digest != expected.digest) return refuse(key, "would change its elements");
    found->second.to_store.admitted.expected.reset();
    if (!expected.is_redundant) return commit(key);
    space->orphan();
    writes_.erase(found);
    mail_.to_flow(PutIndexed{key});
  });
}

void BlockWriter::refuse(RequestKey key, const std::string& how) {
  const Error error = late_put_error(how);
  mail_.fail(key, error.code(), error.what());
}

void BlockWriter::handle(const ResolveWithheld& message) {
  const BlockPtr block = store_.find(message.key.request);
  if (block && message.publish_in) {
    const BoxLayout& layout = block->layout;
    return index_insert.enter({.key = message.key,
                               .step_id = message.step_id,
                               .writer = message.writer,
                               .rank = message.rank},
                              *message.publish_in,
                              {block->id, mail_.group.self, layout.box, layout.arrangement.order},
                              {});
  }
  if (block) store_.handle(BlockOverwritten{block->id, block->layout.box});
  mail_.to_flow(PutIndexed{message.key});
}

BlockPtr BlockWriter::store_block(StorePut& to_store, SpacePtr space, std::string record) {
  auto& [client, put, admitted] = to_store;
  if (admitted.is_withheld) {
    mail_.to_flow(PutIndexed{admitted.key, 0, std::move(put.attrs)});
  } else {
    index_insert.enter(admitted, put.header, {admitted.block, mail_.group.self, put.box, put.order},
                       std::move(put.attrs));
  }
  if (put.box.empty()) return nullptr;
  const auto block = store_.make_block(admitted.block, admitted.step_id, put.header.type, put.box,
                                       put.order, std::move(space), std::move(record));
  store_.add(block);
  return block;
}

}  // namespace hetstage::server
