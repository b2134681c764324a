#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Makes replicas, on workers.
class Converter {
 public:
  Converter(const StoreContext& context, BlockStore& store) : context_(context), store_(store) {}

  /// A ready or pending replica with these elements in this arrangement; null if there is none.
  static ReplicaPtr find(const Block& block, const Box& box, const Arrangement& as);

  /// Starts a conversion; null if there is no room. A prefetch uses only idle cores and free
  /// memory.
  ReplicaPtr start(const BlockPtr& block, const Box& box, const Arrangement& as,
                   std::set<std::string> prefetched_for = {});

 private:
  const StoreContext& context_;
  BlockStore& store_;
};

}  // namespace hetstage::server
