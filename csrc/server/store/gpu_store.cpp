#include "server/store/gpu_store.hpp"

#include <signal.h>

#include <iostream>

#include "base/text.hpp"

namespace hetstage::server {

GpuStore::GpuStore(const StoreContext& context, BlockStore& store, Leases& leases,
                   SpaceAllocator& allocator)
    : context_(context), store_(store), allocator_(allocator) {
  leases.on_cut_off = [this](const SpacePtr& space, const ClientId& client) {
    if (space->on_gpu()) quarantined_.emplace_back(space, client.pid);
  };
}

void GpuStore::allocate(const wire::GpuId& id, std::int64_t bytes,
                        std::function<void(SpacePtr)> done) {
  const auto [entry, is_new] = gpus_.try_emplace(id);
  Gpu& gpu = entry->second;
  if (!gpu.is_opening) return done(take(gpu, bytes));
  gpu.waiting.push_back([this, &gpu, bytes, done = std::move(done)] { done(take(gpu, bytes)); });
  if (is_new) open(id, gpu);
}

void GpuStore::open(const wire::GpuId& id, Gpu& gpu) {
  const Config& config = context_.config;
  const auto memory = std::make_shared<GpuMemory>();
  context_.workers.submit(
      WorkKind::io,
      [&config, id, memory] { *memory = config.allocate_gpu_memory(id, config.gpu_memory_bytes); },
      [this, &gpu, id, memory](const Workers::Outcome& error) {
        if (error.empty()) {
          gpu.segment =
              context_.memory.pool().add_gpu(id, std::move(memory->descriptor), memory->size_bytes);
          gpu.download = std::move(memory->download);
        } else {
          std::cerr << text("hetstage: the server cannot have its gpu_memory of ",
                            size_text(context_.config.gpu_memory_bytes), " on GPU ", id,
                            ", whose blocks go to host memory: ", error, "\n");
        }
        gpu.is_opening = false;
        for (const auto& resume : std::exchange(gpu.waiting, {})) resume();
      });
}

SpacePtr GpuStore::take(const Gpu& gpu, std::int64_t bytes) {
  if (!gpu.segment) return nullptr;
  std::erase_if(quarantined_, [](const auto& entry) { return ::kill(entry.second, 0) < 0; });
  const auto extent = context_.memory.pool().allocate_on_gpu(*gpu.segment, bytes);
  return extent ? std::make_shared<Space>(context_.memory, *extent, Use::gpu) : nullptr;
}

void GpuStore::download(const BlockPtr& block) {
  const auto [entry, is_new] = downloads_.try_emplace(block->id, block);
  // Like a recalled loan, it cannot wait for room: its reader may be the one to make that.
  if (is_new) return allocator_.force({session(), block->id}, block->layout.size_bytes);
  if (const auto failure = entry->second.failure) {
    downloads_.erase(entry);
    throw Error(failure->code, failure->message);
  }
}

void GpuStore::fill(RequestKey key, const SpacePtr& space) {
  const BlockPtr block = downloads_.at(key.request).block;
  const pool::Extent from = block->gpu_space->extent;
  const auto sums = std::make_shared<Checksums>();
  const auto work = [&download = gpus_.at(from.segment->gpu()).download, from, space, sums] {
    download(space->extent.data(), from.offset, from.size_bytes);
    if (space->on_disk()) *sums = space->compute_checksums();
  };
  const auto done = [this, key, block, space, sums](const Workers::Outcome& error) {
    if (!error.empty()) {
      return context_.mail.fail(key, ErrorCode::unavailable,
                                "the server cannot copy its block from the GPU: " + error);
    }
    if (space->on_disk()) space->set_checksums(std::move(*sums));
    block->space = space;
    store_.find(block->id) ? store_.add(block) : space->orphan();
    downloads_.erase(block->id);
  };
  context_.workers.submit(WorkKind::io, work, done);
}

void GpuStore::handle(const Fail& fail) {
  if (is_download(fail.key)) downloads_.at(fail.key.request).failure = fail.failure;
}

void GpuStore::handle(const FreeStep& message) {
  std::erase_if(downloads_, [&](const auto& entry) {
    return entry.second.failure && entry.second.block->step_id == message.step_id;
  });
}

}  // namespace hetstage::server
