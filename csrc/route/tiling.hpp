#pragma once

#include "route/log.hpp"
#include "wire/messages.hpp"

namespace hetstage::route {

/// The blocks of a step, which do not overlap. They cover its array, or across servers those parts
/// of it that the reader has been getting.
struct Tiling {
  struct Block {
    Box box;
    Dims strides;
    std::int64_t size_bytes = 0;
  };

  /// From the geometries of `count` entries. Returns false if they are not such blocks.
  bool assign(std::span<const std::int64_t> geometries, std::size_t count,
              const wire::VariableRoute& variable);

  std::vector<std::int64_t> words;  ///< Those that it was made from.
  Dims shape;
  std::vector<Block> blocks;
  std::uint64_t serial = 0;  ///< Tells it from the earlier tilings of its reader.
};

/// Which parts of which blocks make up a get's result. It serves every step of the same tiling.
class GetPlan {
 public:
  /// Returns false if the get makes no sense for the tiling's shape, or needs other blocks.
  bool prepare(const wire::Get& get, const Tiling& tiling, const wire::ElementType& type);
  /// With places in the arena, given those of the step's blocks.
  const wire::GetReply& deliver(std::span<const std::int64_t> offsets);

  const Hyperslab& elements() const { return elements_; }
  std::int64_t size_bytes() const { return size_bytes_; }
  bool changes_layout() const { return changes_layout_; }

 private:
  struct Source {
    std::size_t block = 0;
    std::int64_t offset = 0;
  };

  bool plan(const wire::Get& get, const Tiling& tiling);

  std::uint64_t tiling_serial_ = 0;
  Selection selection_;
  Layout layout_;
  wire::GetReply reply_;
  std::vector<Source> sources_;  ///< One for each piece.
  Hyperslab elements_;
  std::int64_t size_bytes_ = 0;
  bool changes_layout_ = false;
};

}  // namespace hetstage::route
