#include "client/data/put_operation.hpp"

#include "client/data/copy_threads.hpp"

namespace hetstage::client {
namespace {

wire::Put with_small_data(wire::Put put, const OutgoingBlock& block) {
  if (block.size_bytes() <= wire::max_inline_bytes) {
    block.copy_to(reinterpret_cast<std::byte*>(put.data.emplace(block.size_bytes(), '\0').data()));
  }
  return put;
}

}  // namespace

const wire::Put& sized(const wire::Put& put) {
  if (!put.size_bytes() || !is_order(put.order, put.box.ndim())) {
    throw Error(ErrorCode::invalid, "the block has a negative extent, or more than 2**60 bytes.");
  }
  return put;
}

Dims block_strides(const wire::Put& put) {
  return dense_strides(put.box.shape(), put.order, put.header.type.size_bytes);
}

void await_commit(Call& call, const Wait& wait) {
  expect<wire::Done>(call.await({.check_interrupt = wait.check_interrupt}));
}

OutgoingBlock::OutgoingBlock(const wire::Put& put, BlockSource source)
    : shape_(sized(put).box.shape()),
      strides_(block_strides(put)),
      element_bytes_(put.header.type.size_bytes),
      source_(std::move(source)) {}

void copy_block(const kernels::Target& block, const BlockSource& source, const Dims& shape,
                std::size_t element_bytes, device::InSegment place) {
  const kernels::Options options{.threads = copy_threads(product(shape) * element_bytes),
                                 .is_shared = true};
  if (const auto* whole = std::get_if<kernels::Source>(&source)) {
    kernels::copy(block, *whole, shape, element_bytes, options);
  } else if (const auto* held = std::get_if<DeviceSource>(&source)) {
    held->transfer->download(block, place, held->fields, shape, element_bytes);
  } else {
    kernels::join_fields(block, std::get<1>(source), shape, element_bytes, options);
  }
}

void OutgoingBlock::copy_to(std::byte* data, device::InSegment place) const {
  copy_block({data, strides_}, source_, shape_, element_bytes_, place);
}

void OutgoingBlock::copy_on_gpu(Connection& connection, const wire::Place& place) const {
  const auto* source = std::get_if<DeviceSource>(&source_);
  if (!source) wire::throw_malformed();
  std::byte* const data =
      connection.map_on_gpu(place, 0, size_bytes(), true, source->transfer->context());
  std::vector<kernels::SimpleCopy> copies;
  for (const auto& [offset_bytes, field_bytes, array] : source->fields) {
    copies.emplace_back(kernels::Target{data + offset_bytes, strides_}, array, shape_, field_bytes);
  }
  source->transfer->copy(copies);
}

void OutgoingBlock::deliver(Call& call, const wire::Placed& placed, const Wait& wait) const {
  const wire::Place& place = placed.place;
  const auto* whole = std::get_if<kernels::Source>(&source_);
  if (placed.on_gpu) {
    copy_on_gpu(*call.connection(), place);
  } else if (!call.connection()->over_tcp()) {
    std::byte* const data = call.connection()->map(place, 0, size_bytes(), true);
    const bool on_device = std::holds_alternative<DeviceSource>(source_);
    copy_to(data, on_device ? call.connection()->pinned(place) : device::InSegment{});
  } else if (whole && whole->strides == strides_) {
    upload(call, place, whole->data, size_bytes(), wait);
  } else {
    const ScratchBuffer dense(size_bytes());
    copy_to(dense.data());
    upload(call, place, dense.data(), size_bytes(), wait);
  }
  call.follow_up(wire::Commit{});
}

void OutgoingBlock::complete(Call& call, const wire::Reply& reply, const Wait& wait) const {
  if (const auto* placed = std::get_if<wire::Placed>(&reply)) {
    deliver(call, *placed, wait);
    await_commit(call, wait);
  }
}

PutOperation::PutOperation(std::shared_ptr<Session> session, wire::Put put, BlockSource source,
                           TransactionMember member)
    : member_(std::move(member)),
      block_(put, std::move(source)),
      retryable_(std::move(session), with_small_data(std::move(put), block_)) {}

void PutOperation::finish(const Wait& wait) {
  retryable_.run(wait, [&](Call& call) { block_.complete(call, call.await(wait), wait); })
      .mark_finished();
  member_.succeeded();
}

}  // namespace hetstage::client
