#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Makes replicas, on workers.
class Converter {
 public:
  Converter(const Context& context, Shelf& shelf) : context_(context), shelf_(shelf) {}

  /// A replica that serves, made or in the making; null if there is none.
  static ReplicaPtr find(const Block& block, const Box& box, const Arrangement& as);

  /// Starts on a replica; null if there is no room. One for `askers` is made ahead: on idle cores
  /// and in free memory only.
  ReplicaPtr start(const BlockPtr& block, const Box& box, const Arrangement& as,
                   std::set<std::string> askers = {});

 private:
  const Context& context_;
  Shelf& shelf_;
};

}  // namespace hetstage::server
