#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "client/blocks/block_list.hpp"
#include "client/transport/tcp_arrays.hpp"

namespace hetstage::client {

/// The lists and batches that a client has fetched last, so that a loop over a step's blocks asks
/// the server once for each. They are private copies, and lease nothing. Thread-safe.
class BlockCache {
 public:
  using List = std::shared_ptr<const BlockList>;
  using Batch = std::shared_ptr<const ScratchBuffer>;

  /// Null if there is none. A list may be out of date unless it is final; a batch never changes.
  List list(const std::string& name, Step step);
  Batch batch(const BlockList& list, std::size_t put);

  void keep(const std::string& name, Step step, List list);
  void keep(const BlockList& list, std::size_t put, Batch batch);
  void forget(const Batch& batch);
  void clear();

 private:
  struct KeptList {
    std::string name;
    Step step = 0;
    List list;
  };
  struct KeptBatch {
    std::uint64_t revision = 0;
    std::size_t put = 0;
    Batch batch;
    std::int64_t size_bytes = 0;
  };

  std::atomic<bool> is_empty_ = true;  ///< Spares other readers the lock.
  std::mutex mutex_;
  std::deque<KeptList> lists_;  ///< Newest first, as are the batches.
  std::deque<KeptBatch> batches_;
};

}  // namespace hetstage::client
