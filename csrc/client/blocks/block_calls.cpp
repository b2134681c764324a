// The calls of Client that put, list and get blocks one by one.

#include "client/client.hpp"
#include "client/frontend/arguments.hpp"
#include "wire/form_check.hpp"

namespace hetstage::client {
namespace {

/// What a server would answer, for a block that is at this offset of a batch at hand.
wire::GetReply reply_from_batch(const wire::Get& get, const BlockList::Block& block,
                                std::int64_t offset_bytes, const wire::ElementType& type) {
  Region region;
  try {
    region = resolve(get.selection, block.shape);
    check_form(get.form, type, region);
  } catch (const std::out_of_range& error) {
    throw Error(ErrorCode::bad_index, text(error.what(), "."));
  } catch (const std::invalid_argument& error) {
    throw Error(ErrorCode::invalid, text(error.what(), "."));
  }
  wire::GetReply reply{type, region.shape()};
  const Dims strides = dense_strides(block.shape, c_order(block.shape.size()), type.size_bytes);
  for (const Hyperslab& window : region.windows) {
    const auto offset = offset_bytes + dot(window.first, strides);
    reply.pieces.push_back({region.to_result(window.at, 0),
                            region.to_result(window.count, 1),
                            false,
                            {{{0, offset}, region.to_result(window.strides_in(strides), 0)}}});
  }
  return reply;
}

/// The rows of a batch that are these of its elements.
Box rows_of(Box batch, std::int64_t first, std::int64_t count) {
  const auto row = batch.volume() / batch.shape()[0];
  batch.lo[0] += first / row;
  batch.hi[0] = batch.lo[0] + count / row;
  return batch;
}

}  // namespace

void Client::put_block(const wire::Put& block, const BlockSource& source, const Wait& wait,
                       std::optional<BlockOrigin> origin) {
  const auto transaction = open_step_.find(block.header);
  const auto add = [&](BlockBatcher& batcher) {
    batcher.add(block, source, std::move(origin), [&](wire::Put put, BlockSource elements) {
      put_in(transaction, std::move(put), std::move(elements), block.wait_mode, wait);
    });
  };
  if (transaction && transaction->use_batcher(add, wait)) return;
  refuse(BadArgument::value, "step ", block.header.step, " of ", in_quotes(block.header.name),
         " is not open. Put local blocks between the beginning and the end of their step.");
}

void Client::flush_blocks(const std::shared_ptr<Transaction>& transaction, wire::WaitMode mode,
                          const Wait& wait) {
  const auto send = [&](wire::Put put, BlockSource elements) {
    mode.alone = mode.alone || (!async_puts.unsettled() && async_puts.is_alone());
    put_in(transaction, std::move(put), std::move(elements), mode, wait);
  };
  if (const auto batcher = transaction->take_batcher(wait)) batcher->flush(send);
}

void Client::put_in(const std::shared_ptr<Transaction>& transaction, wire::Put put,
                    BlockSource source, wire::WaitMode mode, const Wait& wait) {
  put.transaction = transaction->id();
  put.wait_mode = mode;
  PutOperation(session_, std::move(put), std::move(source), TransactionMember(transaction))
      .finish(wait);
}

BlockCache::List Client::blocks(const std::string& name, Step step, wire::WaitMode mode,
                                const Wait& wait) {
  routes_.leave(name);
  const auto known = block_cache_.list(name, step);
  const wire::Describe request{name, step, mode, true, known ? known->listed.revision : 0};
  auto description = expect<wire::Description>(ask(request, wait));
  const bool is_same = known && known->listed.revision == description.list.value().revision;
  auto list = is_same ? known : std::make_shared<const BlockList>(std::move(description));
  block_cache_.keep(name, step, list);
  return list;
}

GetOperation Client::get_block(wire::Get&& get, const BlockChoice& choice, const Wait& wait) {
  if (!get.form.plugin.empty()) {
    refuse(BadArgument::value, "a plugin gets boxes of a whole step. Leave out the block.");
  }
  auto list = block_cache_.list(get.name, get.step);
  if (!list || !list->listed.is_final) list = blocks(get.name, get.step, get.wait_mode, wait);
  const BlockList::Block& block = list->at(choice);
  const wire::StoredBox stored{list->listed.step_id, list->listed.puts[block.put].box};
  if (!block.batch_offset_bytes) {
    get.within = stored;
    return this->get(std::move(get), wait);
  }
  const auto element_bytes = list->type.size_bytes;
  const auto fetch = [&](const Box& box) {
    const wire::StoredBox within{stored.step_id, box};
    GetOperation rows = this->get(
        {.name = get.name, .step = get.step, .wait_mode = get.wait_mode, .within = within}, wait);
    rows.await(wait);
    const Dims shape = box.shape();
    auto copy = std::make_shared<const ScratchBuffer>(product(shape) * element_bytes);
    // Unlike `copy_to`, this never bypasses the processor's cache.
    const Dims strides = dense_strides(shape, c_order(shape.size()), element_bytes);
    for (const wire::Piece& piece : rows.delivery().pieces) {
      kernels::copy({copy->data() + dot(piece.at, strides), strides}, rows.source(piece, 0),
                    piece.shape, element_bytes);
    }
    return copy;
  };
  const auto offset_bytes = *block.batch_offset_bytes;
  const auto count = product(block.shape);
  const bool is_in_order = list->is_next_in_order(block);
  auto batch = block_cache_.batch(*list, block.put);
  if (!batch && !is_in_order && count * element_bytes > max_small_block_bytes) {
    wire::GetReply reply = reply_from_batch(get, block, 0, list->type);
    return {get, std::move(reply), fetch(rows_of(stored.box, offset_bytes / element_bytes, count))};
  }
  wire::GetReply reply = reply_from_batch(get, block, offset_bytes, list->type);
  if (!batch) block_cache_.keep(*list, block.put, batch = fetch(stored.box));
  // The next batch then gets its memory, which is still in the processor's cache.
  if (is_in_order && list->ends_its_put(block)) block_cache_.forget(batch);
  return {get, std::move(reply), std::move(batch)};
}

}  // namespace hetstage::client
