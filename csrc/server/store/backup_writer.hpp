#pragma once

#include "server/store/block_store.hpp"

namespace hetstage::server {

/// Writes this store's blocks to a backup, but for those that it has already and that are sound.
class Packer {
 public:
  Packer(const Context& context, Shelf& shelf) : context_(context), shelf_(shelf) {}

  void handle(const Pin&);
  void handle(const Pack& order);

 private:
  struct Job;

  /// A batch at a time, so that the others can be spilled or freed meanwhile.
  void go_on(const std::shared_ptr<Job>& job);

  const Context& context_;
  Shelf& shelf_;
};

}  // namespace hetstage::server
