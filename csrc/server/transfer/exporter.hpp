#pragma once

#include <list>

#include "server/store/block_writer.hpp"

namespace hetstage::server {

/// Sends other servers the elements of this one's blocks that their readers want.
class Exporter {
 public:
  Exporter(const StoreContext& context, BlockStore& store, BulkTransfer& transfer,
           LayoutPolicy& layouts, BlockWriter& writer)
      : context_(context), store_(store), transfer_(transfer), layouts_(layouts), writer_(writer) {}

  void handle(Fetch& request);

  /// Goes on with the fetches that wait for a lent block or a conversion.
  void resume_waiting() {
    waiting_.remove_if([this](Export& one) { return advance(one); });
  }

 private:
  struct Export {
    Fetch fetch;
    BlockPart part;
    bool assigned = false;
  };

  /// Returns false if it has to wait.
  bool advance(Export& one);
  void send(Export& one);

  const StoreContext& context_;
  BlockStore& store_;
  BulkTransfer& transfer_;
  LayoutPolicy& layouts_;
  BlockWriter& writer_;
  std::list<Export> waiting_;
};

}  // namespace hetstage::server
