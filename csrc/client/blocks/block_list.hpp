#pragma once

#include <atomic>
#include <map>

#include "client/blocks/directory.hpp"
#include "wire/messages.hpp"

namespace hetstage::client {

/// One of a step's blocks: by its position in the list, from the end if negative, or by its origin.
using BlockChoice = std::variant<std::int64_t, BlockOrigin>;

/// The blocks of a complete step: by task, then by rank, then in the order of that rank's puts.
class BlockList {
 public:
  struct Block {
    BlockOrigin origin;
    Dims shape;
    std::optional<Dims> start;  ///< In the step's array. None if its blocks make no array.
    std::string attrs;          ///< Those of a local block, as JSON; or empty.
    std::size_t put = 0;        ///< The one of `puts` that has it.
    /// Where its elements begin in that put, if that is a batch.
    std::optional<std::int64_t> batch_offset_bytes;
  };

  /// Throws Error if a directory does not fit its put.
  explicit BlockList(wire::Description description);

  /// Throws Error if there is none.
  const Block& at(const BlockChoice& choice) const;
  /// A JSON object. An ordinary put has the step's attrs.
  const std::string& attrs_of(const Block& block) const {
    return block.attrs.empty() ? common_attrs_ : block.attrs;
  }

  /// Notes a get of one of its blocks. Returns whether the last was of the block before.
  bool is_next_in_order(const Block& block) const {
    const std::size_t position = &block - blocks.data();
    return next_position_.exchange(position + 1) == position;
  }
  bool ends_its_put(const Block& block) const {
    return &block == &blocks.back() || (&block)[1].put != block.put;
  }

  wire::ElementType type;
  wire::PutList listed;  ///< Its puts have lost their directories.
  std::vector<Block> blocks;

 private:
  /// `next` is the block that would follow those listed so far.
  void add_local(std::size_t put, Block& next);

  mutable std::atomic<std::size_t> next_position_ = 0;
  std::string common_attrs_ = "{}";
  std::map<std::pair<std::string, int>, std::size_t> first_of_rank_;
};

}  // namespace hetstage::client
