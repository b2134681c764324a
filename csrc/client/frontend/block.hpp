#pragma once

// A writer's arguments as a put: which elements, and where in the whole array they go. All of these
// throw BadArgument.

#include "client/frontend/array.hpp"

namespace hetstage::client {

struct Placement {
  Box box;
  std::optional<Dims> shape;  ///< Of the whole array. Without it, that ends at its farthest block.
  Dims indexed;               ///< The axes that the block lacks, as the box has an integer there.

  Dims block_shape() const;
};

/// A block that starts at `start`. With neither that nor a shape, it is the whole array.
Placement place_at(const Dims& block_shape, const std::optional<Dims>& start,
                   const std::optional<Dims>& shape);

/// A block that fills a NumPy index, whose slices are clipped to `shape` as in NumPy. With no
/// `block_shape`, the block is as large as the box.
Placement place_in(const Dims* block_shape, const std::vector<IndexItem>& box,
                   const std::optional<Dims>& shape);

/// The box of part `index`, when an array of this shape is cut into `parts` near-cubic ones.
Box part_of(const Dims& shape, std::int64_t parts, std::int64_t index);

/// Gives the array an axis of one element for each that it lacks.
void add_indexed_axes(Array& block, const Dims& indexed);

/// Sets all that a caller decides of `put`, which may be recycled. `attrs` is JSON.
void describe_put(wire::Put& put, std::string_view name, Step step, const Array& block,
                  const Placement& placement, std::optional<std::string_view> attrs,
                  wire::WaitMode wait_mode);

}  // namespace hetstage::client
