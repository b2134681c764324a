#pragma once

#include <atomic>
#include <forward_list>
#include <set>

#include "server/core/interner.hpp"
#include "server/core/messages.hpp"
#include "server/store/memory_budget.hpp"

namespace hetstage::server {

/// Throws Error unless there can be such a block.
void check_block(const wire::StepHeader& header, const Box& box, const Dims& order);

/// A dense array of `box`, somewhere in a Space.
struct DenseArray {
  Box box;
  Dims strides;
  std::int64_t offset = 0;

  /// The offset of the first element of `part`, and the strides from each of them to the next.
  std::int64_t offset_of(const Hyperslab& part) const;
  Dims strides_of(const Hyperslab& part) const;
};

/// The arrays that hold a box in one arrangement, one after another.
struct BoxLayout {
  BoxLayout() = default;
  BoxLayout(const Box& box, Arrangement arrangement, std::int64_t element_bytes);

  Box box;
  Arrangement arrangement;
  std::vector<DenseArray> arrays;  ///< One for each field, or one.
  std::int64_t size_bytes = 0;

  bool split() const { return !arrangement.fields.empty(); }
  /// Whether it has what `as` needs, in whatever order.
  bool has(const Arrangement& as) const;
  /// Whether it holds these elements in just that way.
  bool serves(const Box& wanted, const Arrangement& as) const;
  /// Of a field that it has apart.
  const DenseArray& array(const wire::FieldSpan& field) const;
};

/// Something that the server has made from blocks, and can drop at any time.
struct DerivedData {
  enum class State { pending, ready, dropped };

  std::atomic<State> state = State::pending;  ///< A worker stops when it sees `dropped`.
  SpacePtr space;
  std::set<std::string> prefetched_for;  ///< The tasks for which it was made ahead, if it was.
  std::optional<wire::Failure> failure;  ///< Why it was dropped before it was ready, if it failed.

  bool pending() const { return state == State::pending; }
  bool ready() const { return state == State::ready; }
  bool dropped() const { return state == State::dropped; }
  void drop();
};

/// Elements of one block in another arrangement, or on another server.
struct Replica : DerivedData {
  BoxLayout layout;
};

using ReplicaPtr = std::shared_ptr<Replica>;

/// What blocks of the same box in different steps have in common.
struct BlockMetadata {
  wire::ElementType type;
  BoxLayout layout;

  std::int64_t heap_bytes() const;
};

/// What one put left. Its elements never change, though it can move to disk.
struct Block {
  Block(BlockId id, StepId step_id, Interner<BlockMetadata>::Handle its_metadata, SpacePtr space)
      : id(id), step_id(step_id), metadata(std::move(its_metadata)), space(std::move(space)) {}

  const BlockId id;
  const StepId step_id;
  const Interner<BlockMetadata>::Handle metadata;
  const wire::ElementType& type = metadata->type;
  const BoxLayout& layout = metadata->layout;
  SpacePtr space;  ///< Null while its writer lends it, and if it is lost.
  std::int64_t visible = layout.box.volume();  ///< Elements that no later block hides.
  std::optional<RequestKey> loan;
  std::unique_ptr<wire::Failure> loss;
  std::forward_list<ReplicaPtr> replicas;
  std::forward_list<NodeId> importers;
  std::unique_ptr<const std::string> record;  ///< What a persistent service stores of it.

  /// For a block on disk, on a worker: checks the bytes of these elements. Throws SpillDamage.
  void check(const Space& on_disk, const Box& elements) const;
};

using BlockPtr = std::shared_ptr<Block>;

/// Elements that a request needs, and where on this server it gets them.
struct BlockPart {
  Hyperslab hyperslab;  ///< In the image's box.
  BlockPtr block;       ///< Null if that is on another server.
  ReplicaPtr replica;
  SpacePtr space;  ///< Keeps the image's memory from being evicted or reused, once it is chosen.
  /// If its block is on disk: once that has been checked, what is wrong with it, if anything.
  std::shared_ptr<const std::optional<std::string>> damage;

  const BoxLayout& layout() const { return replica ? replica->layout : block->layout; }
  kernels::Source source(const DenseArray& array) const {
    return {space->extent.data() + array.offset_of(hyperslab), array.strides_of(hyperslab)};
  }

  /// Chooses the replica if that is ready, and otherwise the block.
  void choose();
};

/// Copies the part to `out`, which has its elements at `at` in `layout`.
void copy_part(const kernels::Backend& kernels, const BlockPart& part, std::int64_t element_bytes,
               std::byte* out, const BoxLayout& layout, const Hyperslab& at);

/// Copies parts of whole elements into a dense array of their region's shape, in C order.
void gather(std::byte* out, const Region& region, std::int64_t element_bytes,
            const std::vector<BlockPart>& parts);

}  // namespace hetstage::server
