#pragma once

#include <map>

#include "client/blocks/directory.hpp"
#include "client/data/put_operation.hpp"
#include "client/function_ref.hpp"

namespace hetstage::client {

/// Turns the local blocks of one `stage.step` into puts. A large block is a put of its own. Small
/// ones are copied into a batch for each variable, since a put costs more than that copy.
class BlockBatcher {
 public:
  /// Makes a put, whose data is in the source, and returns when it has succeeded.
  using Send = FunctionRef<void(wire::Put, BlockSource)>;

  /// `block` describes it as a whole array. If this throws, the earlier blocks are still kept.
  void add(const wire::Put& block, const BlockSource& source, std::optional<BlockOrigin> origin,
           Send send);
  /// Sends all batches.
  void flush(Send send);

 private:
  /// The blocks of one variable that have yet to be sent.
  struct Batch {
    wire::StepHeader header;
    std::size_t ndim = 0;
    std::int64_t next_index = 0;

    wire::LocalBlocks blocks;
    Dims shape;                     ///< Of the blocks, joined. Unused once they are flat.
    std::string labels;             ///< Their attrs that all blocks of the step must agree on.
    std::vector<std::byte> buffer;  ///< Their elements are its first `size_bytes`.
    std::int64_t size_bytes = 0;

    void append(const DirectoryEntry& entry);
    /// As a put, but for its box and order.
    wire::Put describe() const;
    void flush(Send send);
  };

  /// Throws BadArgument if the block cannot join the variable's others.
  Batch& batch_for(const wire::Put& block);

  std::map<std::string, Batch> batches_;
};

}  // namespace hetstage::client
