#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Makes replicas, on workers.
class Converter {
 public:
  Converter(const StoreContext& context, BlockStore& store) : context_(context), store_(store) {}

  /// A replica that serves, made or in the making; null if there is none.
  static ReplicaPtr find(const Block& block, const Box& box, const Arrangement& as);

  /// Starts on a replica; null if there is no room. One for `prefetched_for` is made ahead: on idle
  /// cores and in free memory only.
  ReplicaPtr start(const BlockPtr& block, const Box& box, const Arrangement& as,
                   std::set<std::string> prefetched_for = {});

 private:
  const StoreContext& context_;
  BlockStore& store_;
};

}  // namespace hetstage::server
