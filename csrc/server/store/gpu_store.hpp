#pragma once

#include "server/store/space_allocator.hpp"

namespace hetstage::server {

/// The blocks that stay on GPUs: allocates their space, and copies one to the host when something
/// there needs it. The copy becomes the block's ordinary space, so nothing else knows of GPUs.
///
/// Each GPU has one segment of `gpu_memory`, from its first put until the server ends.
class GpuStore {
 public:
  GpuStore(const StoreContext& context, BlockStore& store, Leases& leases,
           SpaceAllocator& allocator);

  /// Calls `done` with space on that GPU, or with null if there is none.
  void allocate(const wire::GpuId& gpu, std::int64_t bytes, std::function<void(SpacePtr)> done);

  /// Starts to copy a block to the host, unless that is under way. Throws Error if it has failed.
  void download(const BlockPtr& block);
  /// Whether the allocator's request is one of `download`, and so its space is for `fill`.
  bool is_download(RequestKey key) const { return key.session == session(); }
  void fill(RequestKey key, const SpacePtr& space);

  void handle(const Fail& fail);
  void handle(const FreeStep& message);

 private:
  struct Gpu {
    bool is_opening = true;
    std::vector<std::function<void()>> waiting;
    std::optional<wire::SegmentId> segment;  ///< None if the server cannot use this GPU.
    decltype(GpuMemory::download) download;
  };

  struct Download {
    BlockPtr block;
    std::optional<wire::Failure> failure;  ///< Until a reader has been told.
  };

  SessionId session() const { return download_session(context_.mail.group.self); }
  void open(const wire::GpuId& id, Gpu& gpu);
  SpacePtr take(const Gpu& gpu, std::int64_t bytes);

  const StoreContext& context_;
  BlockStore& store_;
  SpaceAllocator& allocator_;
  std::map<wire::GpuId, Gpu> gpus_;
  std::map<BlockId, Download> downloads_;  ///< A block's id is that of its request too.
  /// Not reused until the process with that id has gone: a killed client's socket can close before
  /// the driver has stopped its kernels.
  std::vector<std::pair<SpacePtr, int>> quarantined_;
};

}  // namespace hetstage::server
