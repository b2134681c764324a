#pragma once

#include <atomic>
#include <forward_list>
#include <set>

#include "server/core/interner.hpp"
#include "server/core/messages.hpp"
#include "server/store/memory_budget.hpp"

namespace hetstage::server {

/// Throws Error if the dtype, the box or the order is invalid.
void check_block(const wire::StepHeader& header, const Box& box, const Dims& order);

/// A dense array of `box`, somewhere in a Space.
struct DenseArray {
  Box box;
  Dims strides;
  std::int64_t offset = 0;

  /// The offset of the first element of `part`, and the strides from each of them to the next.
  std::int64_t offset_of(const Hyperslab& part) const {
    return offset + part.offset_in(box, strides);
  }
  Dims strides_of(const Hyperslab& part) const { return part.strides_in(strides); }
};

/// How a box lies in a Space: as one array of whole elements, or as one array for each of some
/// fields.
struct BoxLayout {
  BoxLayout() = default;
  BoxLayout(const Box& box, Arrangement arrangement, std::int64_t element_bytes);

  Box box;
  Arrangement arrangement;
  std::vector<DenseArray> arrays;  ///< One for each field, or one.
  std::int64_t size_bytes = 0;

  bool split() const { return !arrangement.fields.empty(); }
  /// Whether it has the fields that `as` needs, in any order of axes.
  bool has(const Arrangement& as) const;
  /// Whether it holds these elements in exactly that arrangement.
  bool serves(const Box& wanted, const Arrangement& as) const;
  /// The field must be one of the arrangement's.
  const DenseArray& array(const wire::FieldSpan& field) const;
};

/// Data that the server has computed from blocks, and can evict at any time.
struct DerivedData {
  enum class State { pending, ready, dropped };

  std::atomic<State> state = State::pending;  ///< A worker stops when it sees `dropped`.
  SpacePtr space;
  std::set<std::string> prefetched_for;  ///< The tasks that it is prefetched for, if any.
  std::optional<wire::Failure> failure;  ///< Why it was dropped before it was ready, if it failed.

  bool pending() const { return state == State::pending; }
  bool ready() const { return state == State::ready; }
  bool dropped() const { return state == State::dropped; }
  void drop();
};

/// A copy of elements of one block, in another arrangement or on another server.
struct Replica : DerivedData {
  BoxLayout layout;
};

using ReplicaPtr = std::shared_ptr<Replica>;

/// Shared by all blocks with the same box, order and dtype.
struct BlockMetadata {
  wire::ElementType type;
  BoxLayout layout;

  std::int64_t heap_bytes() const;
};

/// The data of one put. Its elements never change, though it can be spilled to disk.
struct Block {
  Block(BlockId id, StepId step_id, Interner<BlockMetadata>::Handle its_metadata)
      : id(id), step_id(step_id), metadata(std::move(its_metadata)) {}

  const BlockId id;
  const StepId step_id;
  const Interner<BlockMetadata>::Handle metadata;
  const wire::ElementType& type = metadata->type;
  const BoxLayout& layout = metadata->layout;
  SpacePtr space;  ///< On the host. Null while it is only lent or only on a GPU, and if it is lost.
  SpacePtr gpu_space;
  std::int64_t visible = layout.box.volume();  ///< Elements that no later block hides.
  std::optional<RequestKey> loan;
  std::unique_ptr<wire::Failure> loss;
  std::forward_list<ReplicaPtr> replicas;
  std::forward_list<NodeId> importers;
  std::unique_ptr<const std::string> record;  ///< Its encoded BlockRecord, if persistent.

  /// For a block on disk, on a worker: checks the bytes of these elements. Throws SpillDamage.
  void check(const Space& on_disk, const Box& elements) const;
};

using BlockPtr = std::shared_ptr<Block>;

/// Elements that a request needs, and where on this server it gets them.
struct BlockPart {
  Hyperslab hyperslab;  ///< Within the box of `layout()`.
  BlockPtr block;       ///< Null if that is on another server.
  ReplicaPtr replica;
  SpacePtr space;  ///< Set by `choose`. Keeps the memory from being evicted or reused.
  /// For a block on disk: empty until it has been checked, and then the damage found, or "".
  std::shared_ptr<const std::optional<std::string>> damage;

  const BoxLayout& layout() const { return replica ? replica->layout : block->layout; }
  kernels::Source source(const DenseArray& array) const {
    return {space->extent.data() + array.offset_of(hyperslab), array.strides_of(hyperslab)};
  }

  bool on_gpu() const { return space && space->on_gpu(); }
  /// Chooses the replica if that is ready, and otherwise the block. A part on a GPU stays there.
  void choose();
};

/// Copies the part to `out`, which has its elements at `at` in `layout`.
void copy_part(const kernels::Backend& kernels, const BlockPart& part, std::int64_t element_bytes,
               std::byte* out, const BoxLayout& layout, const Hyperslab& at);

/// Copies parts of whole elements into a dense array of their region's shape, in C order.
void gather(std::byte* out, const Region& region, std::int64_t element_bytes,
            const std::vector<BlockPart>& parts);

}  // namespace hetstage::server
