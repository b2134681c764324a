#pragma once

// Local blocks, and the lists of a step's blocks.
//
// A step of local blocks is stored as an array with no shape. Each put has one block, or a batch of
// small ones, and flow control places it after the step's earlier puts along axis 0. So stores and
// the index see only ordinary boxes.

#include "wire/codec.hpp"

namespace hetstage::wire {

/// Says which local blocks a put has. Also a stored format.
struct LocalBlocks {
  std::int64_t first_index = 0;  ///< Of the first, among those of its rank in this step.
  /// They differ in their other extents, so the box is only a run of elements along axis 0.
  bool is_flat = false;
  std::string directory;  ///< Opaque to the server. See client/blocks/directory.hpp.
  HETSTAGE_FIELDS(first_index, is_flat, directory)
};

struct ListedPut {
  std::uint64_t id = 0;      ///< Later puts have higher ones.
  std::uint32_t writer = 0;  ///< The number of its task.
  int rank = 0;
  std::string host;
  Box box;  ///< Where it is stored.
  std::optional<LocalBlocks> local;
  HETSTAGE_FIELDS(id, writer, rank, host, box, local)
};

struct WriterName {
  std::uint32_t number = 0;
  std::string task;
  HETSTAGE_FIELDS(number, task)
};

/// The puts of a complete step, in no order.
struct PutList {
  std::uint64_t step_id = 0;
  std::uint64_t revision = 0;  ///< Random, never 0, and another after each put.
  bool is_final = false;       ///< It stays as it is while this reader holds the step.
  bool has_shape = true;       ///< False for local blocks that cannot be joined.
  std::vector<ListedPut> puts;
  std::vector<WriterName> writers;
  HETSTAGE_FIELDS(step_id, revision, is_final, has_shape, puts, writers)
};

/// A box of a step as it is stored, which a get indexes in place of the whole array.
struct StoredBox {
  std::uint64_t step_id = 0;
  Box box;
  HETSTAGE_FIELDS(step_id, box)
};

}  // namespace hetstage::wire
